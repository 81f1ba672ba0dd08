"""A script changes no file, and gives its own model or an error that names a line."""

import threading

import pytest
import torch

from tests.loading.describing import HEAD, NET, blamed, describe, pasted, width
from tests.loading.forks import command, contents, in_fork
from tests.loading.random_scripts import outcome

DATA = "data = torch.utils.data.TensorDataset(torch.zeros(7))\n"
TRAIN = "model(torch.randn(2, 3, 32, 32)).sum().backward()\n"
WIDEN = "def widen(net, n):\n    net.conv = nn.Conv2d(3, n, 3)\n    net.fc = nn.Linear(n * 900, 2)\n"
MAIN = "\nif __name__ == '__main__':\n    main()"


def test_random_scripts(tmp_path_factory):
    results = [outcome(seed, tmp_path_factory.mktemp("script")) for seed in range(10)]
    assert set(results) <= {"hash", "needs the data"}
    assert results.count("hash") >= 8


@pytest.mark.parametrize("before", ["", TRAIN])
@pytest.mark.parametrize(
    "saving",
    [
        "import safetensors.torch\nsafetensors.torch.save_file(model.state_dict(), 'kept')",
        "from functools import partial\nfrom safetensors.torch import save_model\npartial(save_model, model)('kept')",
        "from safetensors.torch import save_file\nlist(map(save_file, [model.state_dict()], ['kept']))",
        "torch._C.PyTorchFileWriter('kept').write_end_of_file()",
        "import ctypes\nctypes.CDLL(None).creat(b'kept', 0o644)",
        "import numpy\nnumpy.memmap('kept', mode='w+', shape=4).flush()",
        "import pathlib\npathlib.Path('kept').open('wb').close()\nopen(b'kept', 'r+').truncate(0)",
        "import shutil, os\nshutil.copy(__file__, 'kept')\nos.remove('kept')",
        "import zipfile\nzipfile.ZipFile('kept', 'w').close()",
        "import logging\nlogging.getLogger().addHandler(logging.FileHandler('kept', 'w'))",
        "import atexit\n@atexit.register\ndef last():\n    open('kept', 'w')",
        "import weakref\nweakref.finalize(torch, open, 'kept', 'w')",
        "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(open, 'kept', 'w')",
        "class Saver:\n    def __del__(self):\n        torch.save(1, 'kept')\nSaver()",
        "model.register_forward_hook(lambda *args: torch.save(1, 'kept'))",
    ],
)
def test_no_file_changes(project, tmp_path, before, saving):
    project(train=[NET, "model = Net(5)", before, saving])
    (tmp_path / "kept").write_text("trained weights")
    files = contents(tmp_path)
    status, text, errors = in_fork(tmp_path, command, "describe", "train.py", "--input", "3x32x32")
    assert contents(tmp_path) == files
    assert status == 0, errors
    assert "out_size:30-30-5" in text


@pytest.mark.parametrize(
    "script",
    [
        "import config\nconfig.N = len(data)\nmodel = Net(config.N)",
        "import config\nconfig.N = len(data)\nfrom config import N\nmodel = Net(N)",
        "import config\nconfig.N = len(data)\nfrom config import *\nmodel = Net(N)",
        "import config\nconfig.N = len(data)\nmodel = Net(getattr(config, 'N', 2))",
        "import config\nconfig.choose(len(data))\nmodel = Net(config.width())",
        "def late(d):\n    import config\n    config.N = len(d)\nlate(data)\nimport config\nmodel = Net(config.N)",
        WIDEN + "model = Net()\npair = model, len(data)\nwiden(*pair)",
        WIDEN + "model = Net()\nimport functools\nfunctools.partial(widen, model, len(data))()",
        WIDEN + "model = Net()\nmodel.apply(lambda m: isinstance(m, Net) and widen(m, len(data)))",
        WIDEN
        + "def deco(f):\n    return lambda *a: f(*a)\nwiden = deco(widen)\nmodel = Net()\nwiden(model, len(data))",
        WIDEN + "class Fit:\n    def __init__(s, m): s.m = m\n    def go(s, d): widen(s.m, len(d))\n"
        "model = Net()\nfit = Fit(model)\nfit.go(data)",
        "model = Net()\nNet.forward = lambda self, x, n=len(data): x * n",
        "model = Net()\ntype(model).forward = lambda self, x, n=len(data): x * n",
        "model = Net()\nmodel._modules['fc'] = nn.Linear(3600, len(data))",
        "model = nn.Sequential(Net())\nmodel.head = nn.Linear(10, len(data))",
        "class Opt(Net):\n    def forward(s, x): return x * getattr(s, 'k', 1)\nmodel = Opt()\nmodel.k = len(data)",
        "model = Net()\nmodel.conv.stride = (len(data), 1)",
        "model = Net()\nmodel.conv.register_forward_hook(lambda m, a, y, n=len(data): y * n)",
        "model = Net()\nfrom torch.nn.utils import prune\nprune.l1_unstructured(model.conv, 'weight', len(data))",
        "model = Net()\nimport not_installed\nnot_installed.shrink(model)",
        "model = Net()\nexec('model.fc = nn.Linear(3600, %d)' % len(data))",
        "K = [1]\nclass Scaled(Net):\n    def forward(self, x): return super().forward(x) * K[0]\n"
        "model = Scaled()\nK[0] = len(data)",
        "K = 1\nmodel = Net()\nmodel.conv.register_forward_hook(lambda m, a, y: y * K)\nK = len(data)",
        "import subprocess\ntry:\n    n = len(subprocess.check_output(['true']))\nexcept:\n    n = 2\nmodel = Net(n)",
        "widths = [2]\nwidths.append(len(data))\nmodel = Net(widths[-1])",
        "widths = [2]\nsame = widths\nsame += [len(data)]\nmodel = Net(widths[-1])",
        "import os\nos.environ['ARCTEXT_W'] = str(len(data))\nmodel = Net(int(os.getenv('ARCTEXT_W', 2)))",
        "model = Net()\nnn.Module.add_module(model, 'fc', nn.Linear(3600, len(data)))",
        "model = Net()\nmodel.register_buffer('m', torch.ones(1))\nmodel.load_state_dict({'m': data[0][0]}, False)",
        "import config\nvars(config).update(N=len(data))\nmodel = Net(config.N)",
        "import config, importlib\nimportlib.import_module('config').N = len(data)\nmodel = Net(config.N)",
        "class C:\n    n = 2\n    def __setitem__(s, k, v): s.n = v\nc = C()\nc['a'] = len(data)\nmodel = Net(c.n)",
        "def pair(n=2):\n    def put(v):\n        nonlocal n\n        n = v\n    return put, lambda: n\n"
        "put, get = pair()\nput(len(data))\nmodel = Net(get())",
        "seen = [1]\nclass D(torch.utils.data.Dataset):\n    def __len__(s): seen.append(1)\n"
        "len(D())\nmodel = Net(len(seen))",
        "import functools\n@functools.cache\ndef c(): return {'n': 2}\nc()['n'] = len(data)\nmodel = Net(c()['n'])",
        "w = torch.tensor([2, 3])\nview = w[:1]\nview.fill_(len(data))\nmodel = Net(int(w[0]))",
        "N = 2\nglobals()['N'] = len(data)\nmodel = Net(N)",
        "class C:\n    n = 2\n    @classmethod\n    def put(cls, n): cls.n = n\nC.put(len(data))\nmodel = Net(C().n)",
        "backbone = Net()\nclassifier = nn.Sequential(backbone, nn.Linear(10, len(data)))",
        "open('width.txt', 'w').write('3')\nmodel = Net(int(open('width.txt').read()))",
        "open('width.txt', 'w').write(str(len(data)))\nmodel = Net(int(open('width.txt').read()))",
        "if __name__ == '__main__':\n    print(Net(len(data)))",
    ],
)
def test_a_model_that_a_skipped_line_could_reach_is_an_error(project, tmp_path, script):
    config = "N = 2\ndef choose(n):\n    global N\n    N = n\ndef width():\n    return N"
    project(train=[NET, DATA, script], config=config)
    (tmp_path / "width.txt").write_text("2")
    errors = describe("train.py", "--input", "3x32x32", status=2).stderr
    assert blamed(errors, "train.py")[0] == script.splitlines()[-1].strip()


@pytest.mark.parametrize(
    ("script", "culprit"),
    [
        (WIDEN + "model = Net()\nwiden(model, len(data))", "net.fc = "),
        (WIDEN + "model = Net()\nheld = {'a': [model]}\nwiden(held['a'][0], len(data))", "net.fc = "),
        (WIDEN + "model = Net()\nfor net in (model,):\n    widen(n=len(data), net=net)", "for net in"),
        (
            WIDEN + "model = Net()\nwrapper = nn.ModuleList([model, nn.Linear(len(data), 1)])\nwiden(wrapper[0], 2)",
            "wrapper = ",
        ),
        (WIDEN + "model = Net()\nif len(data) > 3:\n    widen(model, 2)", "if len(data)"),
        (
            WIDEN + "model = Net()\nimport threading\nt = threading.Thread(target=widen, args=(model, 2))\nt.start()",
            "t = threading",
        ),
        (
            WIDEN + "model = Net()\nsteps = {'a': widen}\nfor step in steps.values():\n    step(model, len(data))",
            "for step in",
        ),
        (
            WIDEN + "def main():\n    model = Net()\n    if len(data) > 3:\n        return\n    widen(model, 2)" + MAIN,
            "widen(model, 2)",
        ),
        (WIDEN + "model = Net()\ntry:\n    data[99]\nexcept IndexError:\n    widen(model, 2)", "except IndexError"),
        (WIDEN + "model = Net()\nfor m, n in zip([model], [len(data)]):\n    widen(m, n)", "for m, n in"),
        (WIDEN + "model = Net()\nmatch model, len(data):\n    case m, 7: widen(m, 3)", "match model"),
        (
            WIDEN
            + "model = Net()\ndef go():\n    class A:\n        def f(s): widen(model, len(data))\n    A().f()\ngo()",
            "A().f()",
        ),
        (
            WIDEN + "import os\nmodel = Net()\nopen('done', 'w')\nif 'done' in os.listdir('.'):\n    widen(model, 3)",
            "if 'done' in",
        ),
    ],
)
def test_the_error_names_the_line_that_reaches_the_model(project, script, culprit):
    project(train=[NET, DATA, script])
    errors = describe("train.py", "--input", "3x32x32", status=2).stderr
    assert blamed(errors, "train.py")[0].startswith(culprit)


def test_the_error_also_names_the_first_cause(project):
    project(train=[NET, DATA, "n = len(data)\nm = n + 1\nmodel = Net(m)"])
    assert blamed(describe("train.py", status=2).stderr, "train.py") == ["model = Net(m)", DATA.strip()]


@pytest.mark.parametrize(
    "script",
    [
        WIDEN + "import os\ndef prep(net):\n    os.makedirs('logs')\n    widen(net, 6)\nmodel = Net()\nprep(model)",
        WIDEN + "@torch.no_grad()\ndef main():\n    net = Net()\n    widen(net, 6)" + MAIN,
        "def main(seed):\n    net = Net(6)\nif __name__ in ['__main__']:\n    for seed in 1, 2:\n        main(seed)",
        "import shutil\nshutil.copy(__file__, 'logs')\nmodel = Net(6 * bool(open(__file__).read()))",
        "if __name__ == '__main__':\n    net = Net(width=6)",
        "if __name__ == '__main__':\n    print(Net(width=6)(torch.randn(1, 3, 32, 32)).shape)",
        "if __name__ == '__main__':\n    from not_installed import summary\n    summary(Net(6), (3, 32, 32))",
        "if __name__ == '__main__':\n    from torchsummary import summary\n    net = Net(6)\n    summary(net)",
        "model = Net(6)\nif __name__ == '__main__':\n    net = Net(2)",
        "import sys\ndef main(n=6):\n    model = Net(n)\n    " + TRAIN + "sys.exit(main())",
        "n = 6\ndef size(): return n\ndef main():\n    n = 2\n    model = Net([size() for _ in range(n)][1])" + MAIN,
        "def main():\n    global model\n    model = Net(6)\n    " + TRAIN + MAIN,
        "def set_up():\n    model = Net(6)\n    " + DATA + "    return model, data\nmodel, data = set_up()",
        DATA + WIDEN + "cfg = {'n': 6}\ncfg['steps'] = len(data)\nmodel = Net()\n" + TRAIN + "widen(model, cfg['n'])",
        DATA + "model = Net(6)\nfor name, p in model.named_parameters():\n    p.requires_grad = len(data) > 1",
        DATA + "import copy\nmodel = Net(6)\nbest = copy.deepcopy(model.state_dict())\nprint(model, len(data))\n"
        "model.load_state_dict(best)\nmodel = nn.DataParallel(model).cuda()",
        WIDEN + "import os\nmodel = Net()\nos.mkdir('runs')\nif os.path.isdir('runs'):\n    widen(model, 6)",
        DATA + "model = Net(6)\nmodel.class_to_idx = {'a': len(data)}",
        "blur = nn.Conv2d(3, 3, 3)\ndef make(): return Net(6)",
        "names = [k for k, v in globals().items() if isinstance(v, int)]\nsettings = {k: globals()[k] for k in names}\n"
        "model = Net(6)\n" + TRAIN,
    ],
)  # fmt: skip
def test_the_model_that_the_script_builds(project, script):
    project(train=[NET, script])
    threads = threading.active_count()
    assert width(describe("train.py")) == 6
    assert threading.active_count() == threads


def test_after_a_skip_only_what_the_model_needs_runs(project):
    project(
        train=[NET, "model = Net()", TRAIN, "def report(net): print('REPORT')\nscore = report(model)\nreport(model)"]
    )
    assert "REPORT" not in describe("train.py").stderr


def test_a_script_shows_its_input_without_running_the_model(project):
    script = """
    class Loud(Net):
        def forward(self, x, *, gain):
            if type(x) is torch.Tensor:
                print("RAN")
            return super().forward(x) * gain
    if __name__ == "__main__":
        net, x = Loud(6), torch.randn(2, 3, 32, 32)
        with torch.no_grad():
            y = net(x, gain=torch.ones(2, 10))
        while True:
            net(x, gain=1)
    """
    project(model=[NET, script])
    result = describe("model.py")
    assert "input: 3x32x32 and 10, from line 22" in result.stderr
    assert "RAN" not in result.stderr


def test_one_files_patch_of_a_library_does_not_reach_the_next(project):
    plain = "model = nn.Sequential(nn.Linear(4, 2), nn.ReLU())"
    project(patched="nn.ReLU.forward = lambda self, x: x.tanh()\n" + plain, plain=plain)
    status, changes, _ = command("diff", "patched.py", "plain.py")
    assert status == 1
    assert "Tanh" in changes


def test_a_method_of_the_users_is_not_taken_for_a_writer(project):
    memory = "class Memory(Net):\n    def write(self, x): return -x\n    def forward(s, x): return s.write(s.conv(x))"
    project(a=[NET, memory], b=[NET, memory])
    scope = {}
    exec(HEAD + NET, scope)
    torch.save(scope["Net"]().state_dict(), "w.pt")
    assert command("port", "a.py", "b.py", "--input", "3x8x8", "--weights", "w.pt", "-o", "out.pt")[0] == 0


def test_a_scripts_own_arguments(project):
    script = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--data")
    parser.add_argument("--width", type=int, required=True)
    args = parser.parse_args()
    if args.data is None:
        raise ValueError("give --data")
    """
    project(train=[script, NET, "model = Net(args.width)"])
    assert width(describe("train.py:Net")) == 4
    assert "requires the argument --width; give it with --args" in describe("train.py", status=2).stderr
    assert width(describe("train.py", "--args", "--width 7")) == 7
    assert "--wdth" in describe("train.py", "--args", "--width 7 --wdth 2", status=2).stderr


def test_a_variable_of_main_can_be_chosen(project):
    project(gan=[NET, "def main():\n    maker = Net(2)\n    judge = Net(3)" + MAIN])
    assert [width(describe(*words)) for words in pasted(describe("gan.py", status=2))] == [3, 2]
    assert width(describe("gan.py:judge")) == 3


@pytest.mark.parametrize("rest", ["", "body = Net(6)\nwhole = NetWithLoss(body)", "model = Net(6)"])
def test_a_class_that_is_taken_for_a_loss_is_named(project, rest):
    source = """
    class NetWithLoss(nn.Module):
        def __init__(self, body=None, classes=2):
            super().__init__()
            self.body, self.head = body, nn.Linear(10, classes)
        def forward(self, x, target):
            return nn.functional.mse_loss(self.head(self.body(x)), target)
    """
    project(model=[NET, source, rest])
    assert "not chosen: NetWithLoss, which is taken for a loss by its name" in describe("model.py").stderr
    assert "not chosen" not in describe("model.py:Net").stderr


def test_a_model_from_a_zoos_table(project):
    pytest.importorskip("torchvision")
    source = """
    from torchvision import models
    def main(name="squeezenet1_1"):
        model = models.__dict__[name](num_classes=7)
        torch.optim.SGD(model.parameters(), 0.1)
    """
    project(train=[source, MAIN])
    zoo = describe("torchvision:squeezenet1_1(num_classes=7)")
    assert describe("train.py", "--input", "3x224x224").stdout == zoo.stdout


def test_a_layer_beside_a_class_is_not_the_model(project):
    project(model=["blur = nn.Conv2d(3, 3, 3)", NET])
    assert width(describe("model.py")) == 4


@pytest.mark.parametrize(
    ("rest", "size"), [("", "3x256x256"), ("model = UNet(image_size=128)", "3x128x128"), ("model = UNet(None)", None)]
)
def test_a_size_that_the_file_contradicts_is_not_chosen(project, rest, size):
    source = """
    class UNet(nn.Module):
        def __init__(self, image_size=256):
            super().__init__()
            self.down = nn.Conv2d(3, 2, 64, 64)
        def forward(self, x):
            return x[:, :2] + nn.functional.interpolate(self.down(x), scale_factor=64)
    """
    project(model=[source, rest])
    if size:
        assert f"input: {size}, from image_size" in describe("model.py").stderr
    else:
        assert len(pasted(describe("model.py", status=2))) == 3


def test_a_trainer_points_to_its_network(project, tmp_path):
    source = """
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = Net(6)
        def train(self, trainer=None, **options):
            print("TRAINING")
        def __call__(self, source):
            return self.model(source).numpy()
    model = Detector()
    """
    project(model=[NET, source])
    result = describe("model.py", status=2)
    assert "TRAINING" not in result.stderr
    assert pasted(result) == [["model.py:model.model"]]
    assert width(describe("model.py:model.model")) == 6


def test_inputs_by_keyword_by_sample_and_by_steps(project):
    source = """
    class Conditional(nn.Module):
        def __init__(self):
            super().__init__()
            self.labels, self.rnn = nn.Embedding(9, 6), nn.GRU(6, 4)
        def forward(self, x, label, *, scale, flip=False):
            return self.rnn((x.flip(0) if flip else x) + self.labels(label))[0] * scale
    """
    project(model=source, gru="model = nn.GRU(6, 4)")
    inputs = ["--input", "5xBx6", "--input", "B", "--input", "scale=4"]
    text = describe("model.py", *inputs).stdout
    for part in "[6-B-5]", "dtype:Int", "scale":
        assert part in text
    assert describe("model.py", *inputs, "--input", "flip=True").stdout != text
    assert command("verify", "model.py", *inputs)[0] == 0
    assert "did you mean scale?" in describe("model.py", *inputs[:4], "--input", "scal=4", status=2).stderr
    assert pasted(describe("gru.py", "--input", "5x6", status=2))[0] == ["gru.py", "--input", "5xBx6"]


def test_diff_suggests_whole_commands_and_shares_a_size(project):
    project(a="model = nn.Conv2d(3, 4, 3)", b="model = nn.Conv2d(3, 5, 3)", c=NET, d=[NET, "a = Net(2)\nb = Net(3)"])
    for pair in ("a.py", "c.py"), ("c.py", "a.py"):
        status, _, errors = command("diff", *pair)
        assert status == 1
        assert "3x32x32, as for the other network" in errors
    assert "arctext diff a.py b.py --all --input 3x32x32\n" in command("diff", "a.py", "b.py", "--all")[2]
    assert "arctext diff c.py d.py:b\n" in command("diff", "c.py", "d.py")[2]


@pytest.mark.filterwarnings("ignore:Overwriting")
def test_each_side_has_its_own_timm_model(project):
    source = "import timm\n@timm.models.register_model\ndef {0}(pretrained=False, **options): return Net({1})\n"
    making = "model = timm.create_model('test_resnet')"
    project(a=[NET, source.format("test_resnet", 2), making], b=[NET, source.format("test_resnet", 3), making])
    zoo = command("hash", "timm:test_resnet")[1].strip()
    hashes = command("hash", "a.py", "b.py", "timm:test_resnet")[1].split()[::2]
    assert len(set(hashes)) == 3
    assert hashes[2] == zoo


@pytest.mark.parametrize("raising", ["raise SystemExit(1)", "raise BaseException('no')", "1 / 0"])
@pytest.mark.parametrize("method", ["__init__", "forward", "train", "state_dict", "load_state_dict", "named_modules"])
def test_no_exception_of_the_users_ends_in_a_traceback(project, method, raising):
    project(model=[NET, f"class Bad(Net):\n    def {method}(self, mode=True, **options):\n        {raising}"])
    torch.save({"conv.weight": torch.zeros(4, 3, 3, 3), "conv.bias": torch.zeros(4)} | FC, "w.pt")
    status, _, errors = command("port", "model.py:Bad", "model.py:Net", "--weights", "w.pt", "-o", "out.pt")
    assert status == 2
    assert raising in errors


FC = {"fc.weight": torch.zeros(10, 3600), "fc.bias": torch.zeros(10)}


@pytest.mark.parametrize(("processes", "status"), [(1, 0), (2, 2)])
def test_a_group_of_one_process_may_be_formed(project, tmp_path, processes, status):
    project(
        net="import torch.distributed as dist\nfrom torch import nn\n"
        f"dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size={processes})\n"
        "model = nn.Linear(6, 2 * dist.get_world_size())"
    )
    assert in_fork(tmp_path, command, "describe", "net.py", "--input", "6")[0] == status
