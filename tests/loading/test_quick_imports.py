import subprocess
import sys

import pytest

SCRIPT = """
import sys, torch
from arctext.cli import main
disable = torch.compiler.disable
sys.argv[1:] = ["hash", "{zoo}:resnet18"]
try:
    main()
except SystemExit as exit:
    assert not exit.code
assert "torch._dynamo" not in sys.modules and torch.compiler.disable is disable

from torchvision.ops.roi_align import is_compile_supported
assert is_compile_supported("cpu") == sys.modules["torch._dynamo.utils"].is_compile_supported("cpu")
"""


@pytest.mark.parametrize("zoo", ["timm", "torchvision"])
def test_a_command_imports_a_zoo_without_the_compiler_and_leaves_both_whole(zoo):
    subprocess.run([sys.executable, "-c", SCRIPT.format(zoo=zoo)], check=True)
