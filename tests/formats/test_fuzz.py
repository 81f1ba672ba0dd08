"""Damaged files give results or clear errors. `python -m benchmarks.fuzz` tries many more."""

import random
import runpy

import pytest

import arctext
from arctext.formats.keras.in_subprocess import read_in_subprocess
from tests.formats import fuzz

pytestmark = pytest.mark.filterwarnings("ignore")


def test_onnx_files(tmp_path):
    assert fuzz.fuzz_files(fuzz.onnx_seeds(tmp_path), 150, random.Random(0), tmp_path).keys() == {"read", "refused"}


def test_keras_files(tmp_path):
    seeds = [seed for seed in fuzz.keras_seeds(tmp_path) if seed[0] == ".keras"]
    assert fuzz.fuzz_files(seeds, 60, random.Random(0), tmp_path).keys() == {"read", "refused"}


def test_a_reader_that_kills_its_process_gives_an_error(tmp_path):
    (path := tmp_path / "crash.py").write_text("import os; os._exit(139)")
    with pytest.raises(arctext.ArcTextError, match="crashed on it"):
        read_in_subprocess(runpy.run_path, path)
