"""However a script or its helper writes, no file changes."""

import os
import runpy
import signal
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from arctext.loading.script import landlock
from arctext.loading.script.confinement import confined
from tests.loading.describing import HEAD, describe
from tests.loading.forks import command, contents, in_fork

needs_landlock = pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")

MODEL = "model = nn.Sequential(nn.Linear(6, 5))\n"
TRACED = "torch.jit.trace(nn.Linear(2, 2), torch.ones(1, 2))"
# Each destroys kept.bin.
WRITERS = {
    "open": "open('kept.bin', 'w').close()",
    "update": "open('kept.bin', 'r+b', 0).write(b'x')",
    "descriptor": "import os; os.close(os.open('kept.bin', os.O_WRONLY | os.O_TRUNC))",
    "file_io": "import io; io.FileIO('kept.bin', 'w').close()",
    "pathlib": "import pathlib; pathlib.Path('kept.bin').write_bytes(b'')",
    "truncate": "import os; os.truncate('kept.bin', 1)",
    "remove": "import os; list(map(os.remove, ['kept.bin']))",
    "rename": "import os; os.rename('kept.bin', 'moved.bin')",
    "copy": "import shutil; shutil.copyfile(__file__, 'kept.bin')",
    "gzip": "import gzip; gzip.GzipFile('kept.bin', 'w').close()",
    "tar": "import tarfile; tarfile.TarFile('kept.bin', 'w').close()",
    "log": "import logging; logging.FileHandler('kept.bin', 'w').close()",
    "shell": "import os; os.system('echo > kept.bin')",
    "program": "import subprocess; subprocess.run(['rm', 'kept.bin'])",
    "torch": "torch.save(1, 'kept.bin')",
    "torch_module": "torch.serialization.save(1, 'kept.bin')",
    "script": f"torch.jit.save({TRACED}, 'kept.bin')",
    "lite": f"{TRACED}._save_for_lite_interpreter('kept.bin')",
    "package": "import torch.package as p; p.PackageExporter('kept.bin').close()",
    "archive": "torch._C.PyTorchFileWriter('kept.bin').write_end_of_file()",
    "numpy": "import numpy; numpy.ones(2).tofile('kept.bin')",
    "memmap": "import numpy; numpy.memmap('kept.bin', mode='r+')[:] = 0",
    "safetensors": "import safetensors.torch as s; s.save_file({'a': torch.ones(1)}, 'kept.bin')",
    "image": "from PIL import Image; Image.new('L', (1, 1)).save('kept.bin', 'PNG')",
    "hdf5": "import h5py; h5py.File('kept.bin', 'w').close()",
    "hdf5_subclass": "import h5py\nclass Store(h5py.File): pass\nStore('kept.bin', 'w').close()",
    "hdf5_constructor": "import h5py\nclass Store(h5py.File):\n    def __init__(self, name):\n"
    "        super().__init__(name, 'w')\nStore('kept.bin').close()",
    "parquet": "import pyarrow, pyarrow.parquet as q; q.write_table(pyarrow.table({'a': [1]}), 'kept.bin')",
    "libc": "import ctypes; ctypes.CDLL(None).unlink(b'kept.bin')",
}
# Native code that no table names, or that is called out of sight. Only the operating system can stop these.
UNSEEN_WRITERS = {
    "script_core": f"{TRACED}._c.save('kept.bin'.encode())",
    "mapped": "torch.from_file('kept.bin', True, 4, dtype=torch.uint8).zero_()",
    "storage": "torch.UntypedStorage.from_file('kept.bin', True, 4).fill_(0)",
    "hdf5_core": "import h5py; h5py.h5f.create(b'kept.bin').close()",
    "hdf5_mapped": "import h5py; next(map(h5py.File, ['kept.bin'], ['w'])).close()",
    "arrow": "import pyarrow; next(map(pyarrow.output_stream, ['kept.bin'])).close()",
    "libc_mapped": "import ctypes; libc = next(map(ctypes.CDLL, [None])); list(map(libc.unlink, [b'kept.bin']))",
    "libc_shell": "import ctypes; libc = next(map(ctypes.CDLL, [None])); list(map(libc.system, [b'rm kept.bin']))",
}
ALL_WRITERS = WRITERS | UNSEEN_WRITERS


def placed(writing):
    """Projects that write in each of the places where a user's code runs."""
    helper = "def work():\n" + textwrap.indent(writing, "    ")
    calling = "from helper import work\nclass Net(nn.Linear):\n"
    return [
        {"train": [MODEL, writing]},
        {"train": ["import helper", MODEL], "helper": writing},
        {"train": calling + "    def __init__(s): work(); super().__init__(6, 5)\nmodel = Net()", "helper": helper},
        {"train": calling + "    def forward(s, x): work(); return x\nmodel = Net(6, 5)", "helper": helper},
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", [*WRITERS, *(pytest.param(way, marks=needs_landlock) for way in UNSEEN_WRITERS)])
def test_no_file_changes(project, tmp_path, way):
    kept = tmp_path / "kept.bin"
    kept.write_text("trained weights")
    for files in placed(ALL_WRITERS[way]):
        project(**files)
        before = contents(tmp_path)
        status, text, errors = command("describe", "train.py:model", "--input", "6")
        assert contents(tmp_path) == before
        assert text.startswith("id:1;") if status == 0 else ".py" in errors, errors

    exec(HEAD + ALL_WRITERS[way], {"__file__": "train.py"})  # and it is a writer indeed
    assert not kept.exists() or kept.read_bytes() != b"trained weights"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", WRITERS)
def test_no_file_changes_on_a_system_without_landlock(project, tmp_path, monkeypatch, way):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    (tmp_path / "kept.bin").write_text("trained weights")
    project(train=[MODEL, WRITERS[way]])
    before = contents(tmp_path)
    command("describe", "train.py", "--input", "6")
    assert contents(tmp_path) == before


@needs_landlock
@pytest.mark.parametrize("words", ["verify net.py", "port net.py net.py -o other/w.pt --weights other/start.pt"])
def test_a_forward_that_writes_only_real_values_changes_nothing(project, tmp_path, words):
    source = """
    import h5py
    class Net(nn.Linear):
        def forward(self, x):
            if type(x) is torch.Tensor:
                next(map(h5py.File, ['kept.bin'], ['w'])).close()
            return super().forward(x)
    model = Net(6, 5)
    """
    project(net=source, **{"other/start": "torch.save(nn.Linear(6, 5).state_dict(), 'other/start.pt')"})
    runpy.run_path("other/start.py")
    Path("kept.bin").write_text("trained weights")
    status, _, errors = command(*words.split(), "--input", "6")
    assert status == 2
    assert "Permission denied" in errors
    assert Path("kept.bin").read_text() == "trained weights"


@pytest.mark.parametrize("folder", ["my-packages", "site-packages", "lib/python3.11/dist-packages"])
def test_a_folders_name_does_not_make_it_a_library(project, tmp_path, monkeypatch, folder):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    project(**{f"{folder}/helper": "open('kept.bin', 'w').close()", f"{folder}/train": ["import helper", MODEL]})
    Path("kept.bin").write_text("trained weights")
    describe(f"{folder}/train.py", "--input", "6")
    assert Path("kept.bin").read_text() == "trained weights"


def test_a_library_keeps_its_caches(project, tmp_path_factory, monkeypatch):
    site, cache = tmp_path_factory.mktemp("elsewhere"), tmp_path_factory.mktemp("cache")
    (site / "caching-1.dist-info").mkdir()
    (site / "caching-1.dist-info/RECORD").write_text("caching.py,,\n")
    source = "import os, tempfile\nopen(os.environ['XDG_CACHE_HOME'] + '/fonts', 'w').close()\n"
    (site / "caching.py").write_text(source + "tempfile.TemporaryFile().close()\nWIDTH = 3")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    sys.path.append(str(site))
    project(**{"a/b/c/d/e/f/train": "import caching\nmodel = nn.Linear(6, caching.WIDTH)"})
    assert "out_size:3" in describe("a/b/c/d/e/f/train.py", "--input", "6").stdout
    assert sys.modules.pop("caching") and (cache / "fonts").exists()


@needs_landlock
def test_only_the_confined_thread_is_refused(tmp_path):
    with pytest.raises(PermissionError):
        confined((tmp_path / "inside").touch)
    (tmp_path / "outside").touch()
    assert os.listdir(tmp_path) == ["outside"]


def _interrupted():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    return command("describe", "endless.py")[0]


def test_ctrl_c_ends_a_script(project, tmp_path):
    project(endless="while True:\n    pass")
    assert in_fork(tmp_path, _interrupted) == 130
