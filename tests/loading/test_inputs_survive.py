"""No output replaces a file that was read."""

import os
from pathlib import Path

import click
import onnx
import pytest
import safetensors.torch
import torch
from torch import nn

import arctext
from arctext.cli import COMMANDS, main
from arctext.cli.common import Output
from tests.loading.forks import command, contents

MODEL = "model = nn.Sequential(nn.Linear(6, 2))\n"


@pytest.fixture
def stored(project):
    project(
        new=MODEL,
        old=MODEL + "model.load_state_dict(torch.load('best.pt'))",
        native=MODEL + "from safetensors.torch import load_file\nmodel.load_state_dict(load_file('best.safetensors'))",
        opener=MODEL + "import safetensors\nsafetensors.safe_open('best.safetensors', 'pt')\n"
        "model.load_state_dict(torch.load('best.pt'))",
        mapper=MODEL + "import safetensors.torch as s\nmodel.load_state_dict(*map(s.load_file, ['best.safetensors']))",
        user="from new import model",
        configured="model = nn.Linear(6, int(open('width.txt').read()))",
    )
    model = nn.Sequential(nn.Linear(6, 2))
    torch.save(model.state_dict(), "best.pt")
    safetensors.torch.save_file(model.state_dict(), "best.safetensors")
    Path("width.txt").write_text("2")
    arch = arctext.describe(model, input_size=(6,))
    Path("net.arc").write_text("# a comment\n" + arch.text)
    arctext.export(arch, "m.onnx")
    onnx.save(onnx.load("m.onnx"), "split.onnx", save_as_external_data=True, location="data.onnx", size_threshold=0)
    os.symlink("m.onnx", "link.svg")
    os.link("new.py", "hard.arc")
    return arch


@pytest.mark.parametrize(
    "words",
    [
        "port old.py new.py -o best.pt",
        "port native.py new.py -o best.safetensors",
        "port new.py new.py --weights best.safetensors -o best.safetensors",
        "port opener.py new.py -o best.safetensors",
        "port mapper.py new.py -o best.safetensors",
        "describe m.onnx -o m.onnx",
        "summary new.py -o new.py",
        "describe user.py:model -o new.py",
        "describe configured.py -o ./width.txt",
        "describe new.py -o hard.arc",
        "describe split.onnx -o data.onnx",
        "export split.onnx -o data.onnx",
        "draw m.onnx -o link.svg",
        "fmt new.py -o new.py",
        "fmt m.onnx -o m.onnx",
        "summary net.arc -o net.arc",
        "code old.py --force --weights best.pt",
        "code old.py --force --weights other.pt -o old.py",
    ],
)
def test_a_command_does_not_replace_what_it_read(stored, tmp_path, words):
    before = contents(tmp_path)
    status, _, errors = command(*words.split())
    assert status == 2
    assert "would be lost" in errors
    assert contents(tmp_path) == before


def test_a_function_does_not_replace_what_it_read(stored, tmp_path):
    before = contents(tmp_path)
    for call in (
        lambda: arctext.export("split.onnx", "data.onnx"),
        lambda: arctext.export(stored, "m.onnx", weights="m.onnx"),
        lambda: arctext.draw("m.onnx", "link.svg"),
    ):
        with pytest.raises(arctext.ArcTextError, match="would be lost"):
            call()
    assert contents(tmp_path) == before


def test_a_corpus_is_not_replaced_by_its_own_export(stored):
    assert command("corpus", "add", "-c", "all.csv", "net.arc", "-j", "1")[0] == 0
    assert "would be lost" in command("corpus", "export", "-c", "all.csv", "-o", "all.csv")[2]


def test_a_text_is_tidied_in_place_and_an_earlier_output_is_replaced(stored):
    for words in ["fmt net.arc -o net.arc", "code net.arc -o out.py", "port old.py new.py -o out.pt"] * 2:
        assert command(*words.split())[0] == 0
    assert Path("net.arc").read_text() == stored.text


def test_every_output_option_protects_the_inputs():
    """Runs and trainings go into folders of their own, from which they resume."""
    commands = [main.get_command(click.Context(main), name) for name in COMMANDS if name not in ("produce", "fgatr")]
    commands += [inner for group in commands for inner in getattr(group, "commands", {}).values()]
    outputs = [option for x in commands for option in x.params if {"-o", "--plot"} & set(option.opts)]
    assert len(outputs) > 10
    assert all(isinstance(option.type, Output) for option in outputs)
