import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from arctext.cli import COMMANDS, main
from tests.core.texts import chain

EXAMPLES = Path(__file__).parents[2] / "examples"
PAPER = EXAMPLES / "paper.arc"
ARCTEXT = [sys.executable, "-m", "arctext"]


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def test_describe_then_hash_agrees_with_sha224sum(tmp_path):
    assert run("describe", EXAMPLES / "model.py", "-o", tmp_path / "net.arc").stdout == ""
    digest = hashlib.sha224((tmp_path / "net.arc").read_bytes()).hexdigest() + "\n"
    assert run("hash", tmp_path / "net.arc").stdout == run("hash", EXAMPLES / "model.py").stdout == digest
    assert run("hash", "-", stdin=(tmp_path / "net.arc").read_text()).stdout == digest


def test_fmt(tmp_path):
    (untidy := tmp_path / "net.arc").write_bytes(PAPER.read_bytes().replace(b"\n", b"\r\n"))
    assert (run("fmt", "--check", PAPER).exit_code, run("fmt", "--check", PAPER, untidy).exit_code) == (0, 1)
    run("fmt", untidy, "-o", untidy)
    assert untidy.read_bytes() == PAPER.read_bytes()


@pytest.mark.parametrize("network", [EXAMPLES / "model.py", PAPER, "timm:test_resnet(num_classes=3)"])
def test_verify(network):
    result = run("verify", network)
    assert (result.exit_code, result.stdout[:3]) == (0, "ok:")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.arc"], "cannot read missing.arc"),
        (["missing.py"], "cannot read missing.py"),
        ([EXAMPLES], "cannot read"),
        (["torchvision:resnet5"], "did you mean resnet50?"),
        (["timm:resnet18(10)"], "literal keyword arguments"),
        (["no.such.module:Net"], "No module named"),
        ([EXAMPLES / "model.py", "--input", "3x0x2"], "positive numbers"),
        ([EXAMPLES / "model.py", "--input", "3:flaot32"], "did you mean float32?"),
        ([PAPER, "--input", "3x64x64"], "fmt --input resizes a text"),
        ([PAPER, "-o", EXAMPLES / "no" / "folder.arc"], "cannot write"),
    ],
)
def test_bad_input_is_status_2_with_its_cause(arguments, cause):
    result = run("describe", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert "Usage:" in run(command, "--help").stdout


def test_text_commands_import_nothing_heavy():
    for arguments in ["--help"], ["hash", PAPER], ["fmt", PAPER]:
        result = subprocess.run(
            [sys.executable, "-X", "importtime", *ARCTEXT[1:], *arguments], capture_output=True, text=True, check=True
        )
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "click" in imported
        assert imported.isdisjoint({"torch", "numpy", "pydantic", "networkx"})


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")
class TestFaults:
    def test_a_closed_pipe_ends_quietly(self, tmp_path):
        (tmp_path / "long.arc").write_text(chain(2000))
        with subprocess.Popen(
            [*ARCTEXT, "fmt", tmp_path / "long.arc"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            process.stdout.close()
            assert process.stderr.read() == b""

    def test_ctrl_c_ends_quietly(self):
        def hear_interrupts():
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([*ARCTEXT, "hash", PAPER, "-"], **pipes, preexec_fn=hear_interrupts) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stderr.read()) == (130, b"")

    def test_a_write_that_runs_out_of_room_leaves_the_old_file(self, tmp_path):
        import resource

        shutil.copy(PAPER, target := tmp_path / "net.arc")
        result = subprocess.run(
            [*ARCTEXT, "fmt", "-", "-o", target],
            input=chain(100),
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        )
        assert (result.returncode, "cannot write" in result.stderr) == (2, True)
        assert list(tmp_path.iterdir()) == [target]
        assert target.read_bytes() == PAPER.read_bytes()
