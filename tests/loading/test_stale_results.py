"""What a skipped line would have changed is never used in silence, whatever anything is called."""

import os
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.loading.describing import blamed, describe
from tests.loading.forks import command

DATA = "data = torch.utils.data.TensorDataset(torch.zeros(7))\n"
MODEL = "model = nn.Sequential(nn.Linear(6, 2))\n"
IMPORTS = "import glob, json, os, pathlib, random, shutil, subprocess, zipfile\nimport numpy as np\n"
FROM_FILE = "\nmodel = nn.Linear(6, json.load(open('cfg.json'))['width'])"
LIBRARY = """
import shutil
import torch
from torch import nn
WIDTH = 2
def change(model, n): model[0] = nn.Linear(6, n)
set_class_count = set_width = log_head = save_and_grow = summary = fit = change
class Tool:
    def step(self, model, n): change(model, n)
    def get_wider(self, n): self.width = n
    width = 2
class Settings(dict):
    def take(self, n): self['width'] = n
def configure(n):
    global WIDTH
    WIDTH = n
def make(): return nn.Linear(6, WIDTH)
class Base(nn.Linear):
    def __init__(self): super().__init__(6, WIDTH)
class Photos(torch.utils.data.Dataset): pass
class Session:
    def configure(self, n): configure(n)
def fetch(path): shutil.copy('new.json', path)
def prepare(): __import__('os').system('cp new.json cfg.json')
def width_in(path): return int(open(path).read()[-2])
def default_width(): return width_in('cfg.json')
"""


@pytest.fixture
def run(project, tmp_path_factory):
    site = tmp_path_factory.mktemp("library")
    (site / "toolkit.py").write_text(LIBRARY)
    (site / "later.py").write_text(LIBRARY)
    sys.path.append(str(site))
    Path("cfg.json").write_text('{"width": 2}')
    Path("new.json").write_text('{"width": 3}')
    os.makedirs("classes/cat")

    def described(script, status):
        project(**{"a/b/c/d/e/f/train": [IMPORTS, "import toolkit", script]})
        return describe("a/b/c/d/e/f/train.py", "--input", "6", status=status)

    yield described
    for name in "toolkit", "later":
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "script",
    [
        DATA + MODEL + "toolkit.set_class_count(model, len(data))",
        "os.system('cp new.json cfg.json')" + FROM_FILE,
        "os.makedirs('classes/dog')\nmodel = nn.Linear(6, len(os.listdir('classes')))",
        # Other libraries' calls
        *(DATA + MODEL + f"toolkit.{name}(model, len(data))" for name in ("log_head", "save_and_grow", "summary")),
        DATA + MODEL + "toolkit.Tool().step(model, len(data))",
        "tool = toolkit.Tool()\n" + DATA + "tool.get_wider(len(data))\nmodel = nn.Linear(6, tool.width)",
        "c = toolkit.Settings(width=2)\n" + DATA + "c.take(len(data))\nmodel = nn.Linear(6, c['width'])",
        DATA + "def go(n):\n    import later\n    later.configure(n)\ngo(len(data))\n"
        "import later\nmodel = later.make()",
        DATA + "toolkit.WIDTH = len(data)\nmodel = toolkit.make()",
        DATA + "toolkit.configure(len(data))\nmodel = nn.Linear(6, toolkit.WIDTH)",
        DATA + "toolkit.configure(len(data))\nmodel = toolkit.make()",
        DATA + MODEL + "from not_installed import count_and_prune\ncount_and_prune(model)",
        DATA + MODEL + "torch.nn.utils.parametrizations.orthogonal(model[0], use_trivialization=len(data) > 1)",
        # Other writers of a file that is read
        DATA + "subprocess.run(['sed', '-i', 's/2/3/', 'cfg.json'])" + FROM_FILE,
        DATA + "os.system(f'python prepare.py {len(data)}')" + FROM_FILE,
        DATA + "shutil.copy('new.json', 'cfg.json')" + FROM_FILE,
        DATA + "toolkit.fetch('cfg.json')" + FROM_FILE,
        DATA + "kind = 'cfg'\njson.dump({'width': len(data)}, open(f'{kind}.json', 'w'))" + FROM_FILE,
        DATA + "(pathlib.Path('.') / 'cfg.json').write_text(str(len(data)))" + FROM_FILE,
        "zipfile.ZipFile('settings.zip').extractall()" + FROM_FILE,
        "shutil.copy('new.json', 'cfg.json')\nmodel = nn.Linear(6, toolkit.default_width())",
        DATA + "os.spawnlp(os.P_WAIT, 'cp', 'cp', 'new.json', 'cfg.json')" + FROM_FILE,
        "toolkit.prepare()" + FROM_FILE,
        DATA + "toolkit.prepare()" + FROM_FILE,
        DATA + "status = toolkit.prepare() or len(data)" + FROM_FILE,
        # Other listings
        "pathlib.Path('classes/dog/a').mkdir(parents=True)\nmodel = nn.Linear(6, len(glob.glob('classes/*')))",
        DATA + "for i in range(len(data)):\n    os.mkdir(os.path.join('classes', str(i)))\n"
        "model = nn.Linear(6, len(next(os.walk('classes'))[1]))",
        "os.system('mkdir classes/dog')\nmodel = nn.Linear(6, len(list(pathlib.Path('classes').iterdir())))",
        "shutil.rmtree('classes/cat')\nmodel = nn.Linear(6, 1 + len(os.listdir('classes')))",
        # A random width, in a function that is named like an initialiser
        "torch.manual_seed(0)\n" + DATA + "def init_weights(): return int(torch.randint(2, 9, ()))\n"
        "model = nn.Linear(6, init_weights())",
        "random.seed(0)\n" + DATA + MODEL + "model[0].weight = nn.Parameter(torch.ones(random.randint(2, 9), 6))",
    ],
)
def test_it_is_an_error_that_names_the_line(run, script):
    assert "of train.py was not run" in run(script, status=2).stderr.partition("Error:")[2]


@pytest.mark.parametrize(
    "script",
    [
        "os.system('nvidia-smi')\nos.system('mkdir -p logs')\nos.system('cp train.py logs/')" + FROM_FILE,
        "commit = subprocess.check_output(['git', 'rev-parse', 'HEAD'])" + FROM_FILE,
        "os.makedirs('logs/a')\nshutil.copy('cfg.json', 'logs')\nmodel = nn.Linear(6, 1 + len(os.listdir('classes')))",
        "os.makedirs('classes/cat', exist_ok=True)\nmodel = nn.Linear(6, 1 + len(os.listdir('classes')))",
        "shutil.copy('cfg.json', 'classes')" + FROM_FILE,
        DATA + "torch.save(data, f'run_{len(data)}.pt')" + FROM_FILE,
        "model = nn.Linear(6, toolkit.width_in('cfg.json'))",
        "model = nn.Sequential(nn.Linear(6, 9))\ntoolkit.save_and_grow(model, 2)",
        DATA + MODEL + "import lightning\nlightning.Trainer().fit(model, data)",
        DATA + MODEL + "import wandb\nwandb.watch(model)\nfrom thop import profile\nprofile(model, data)",
        DATA + "parts = torch.utils.data.random_split(data, [3, 4])\nmodel = toolkit.make()",
        "photos = toolkit.Photos()\nmodel = toolkit.make()",
        DATA + "import torchvision as tv\ngrid = tv.utils.make_grid(data[0])\nmodel = tv.ops.MLP(6, [2])",
        DATA + MODEL + "ok = toolkit.configure(len(data))",
        "class GlossNet(nn.Linear):\n    pass\nspeaker = GlossNet(6, 2)",
    ],
)
def test_what_cannot_matter_is_no_error(run, script):
    assert "out_size:2" in run(script, status=0).stdout


@pytest.mark.parametrize(
    ("configuring", "making"),
    [
        ("ok = toolkit.configure(len(data))", "model = toolkit.make()"),
        ("print(toolkit.configure(len(data)))", "model = nn.Linear(6, toolkit.WIDTH)"),
        ("ok = session.configure(len(data))", "from toolkit import make\nmodel = make()"),
        ("ok = toolkit.configure(len(data))", "model = Net()"),
        ("toolkit.configure(len(data))", "model = Net()"),
    ],
)
def test_a_call_whose_result_is_kept_may_configure_its_library(run, configuring, making):
    start = "session = toolkit.Session()\nclass Net(toolkit.Base): pass\n" + DATA
    errors = run(f"{start}{configuring}\n{making}", status=2).stderr
    assert blamed(errors, "a/b/c/d/e/f/train.py") == [making.splitlines()[-1], DATA.strip()]


def test_a_librarys_call_that_needs_no_data_is_run(run):
    assert "out_size:5" in run(DATA + "ok = toolkit.configure(5)\nmodel = toolkit.make()", status=0).stdout


OPTIMISER = "opt = torch.optim.SGD(model.parameters(), 0.1)\n"


@pytest.mark.parametrize(
    "resuming",
    [
        "def resume(model, opt, path):\n    model.load_state_dict(torch.load(path))\n    opt.zero_grad()\n"
        "resume(model, opt, 'fine.pt')",
        "def go(net, opt):\n    saved = torch.load('fine.pt')\n    for name, p in net.named_parameters():\n"
        "        p.data.copy_(saved[name])\n    opt.zero_grad()\ngo(model, opt)",
        "model.load_state_dict(model.state_dict() | torch.load('missing.pt'))",
    ],
)
def test_port_does_not_take_weights_that_a_skipped_line_would_replace(project, resuming):
    for name in "base.pt", "fine.pt":
        torch.save(nn.Sequential(nn.Linear(6, 2)).state_dict(), name)
    project(old=[MODEL, "model.load_state_dict(torch.load('base.pt'))", OPTIMISER, resuming], new=MODEL)
    status, _, errors = command("port", "old.py", "new.py", "-o", "out.pt")
    assert status == 2
    assert "of old.py was not run" in errors.partition("Error:")[2]
    assert command("port", "old.py", "new.py", "-o", "out.pt", "--weights", "fine.pt")[0] == 0


def test_port_tells_a_configuration_from_pretrained_weights(project):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=11, n_positions=8)
    transformers.GPT2LMHeadModel(config).save_pretrained("saved")
    source = """
    from transformers import AutoConfig, AutoModelForCausalLM as Auto
    model = Auto.{}
    model.config.use_cache = False
    """
    project(
        loaded=source.format("from_pretrained('saved')"),
        fresh=source.format("from_config(AutoConfig.from_pretrained('saved'))"),
    )
    size = "--input", "4:int64"
    assert "loads no weights" in command("port", "fresh.py", "fresh.py", *size, "-o", "out.pt")[2]
    assert "would be lost" in command("port", "loaded.py", "fresh.py", *size, "-o", "saved/model.safetensors")[2]
    assert command("port", "loaded.py", "fresh.py", *size, "-o", "out.pt")[0] == 0
