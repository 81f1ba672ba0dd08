"""A small network, and `arctext describe` as the tests call it."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from arctext.cli import main

HEAD = "import torch\nfrom torch import nn\n"
NET = """
class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.conv = nn.Conv2d(3, width, 3)
        self.fc = nn.Linear(width * 30 * 30, 10)

    def forward(self, x):
        return self.fc(self.conv(x).view(-1, self.fc.in_features))
"""


def describe(*arguments, status=0):
    result = CliRunner().invoke(main, ["describe", *arguments], prog_name="arctext", catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout.startswith("id:1;") if status == 0 else not result.stdout
    return result


def width(result):
    return int(result.stdout.split(";")[2].split("-")[-1])


def pasted(result):
    return [shlex.split(line)[2:] for line in result.stderr.splitlines() if line.startswith("    arctext describe ")]


def blamed(errors, path):
    """The lines that an error names: the one that the model needs, and then its cause. Each number must be right."""
    named = re.findall(r"line (\d+) of \S+ was not run.*?\n    \| ([^\n]*)", errors.partition("Error:")[2], re.DOTALL)
    source = Path(path).read_text().splitlines()
    assert [source[int(number) - 1].strip() for number, _ in named] == [text for _, text in named]
    return [text for _, text in named]
