"""`arctext describe` on the files that people really have."""

import socket

import pytest
import torch

from tests.loading.describing import NET, describe, pasted, width


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("", 4),
        ("model = Net(5)\nloss = nn.CrossEntropyLoss()", 5),
        ("teacher = Net(6)\nnet = Net(5).cuda().to('cuda:0')", 5),
        ("assert torch.cuda.device_count() > 8\ntorch.cuda.set_device(9)\nmodel = torch.compile(Net(3))", 3),
        ("class Data(torch.utils.data.Dataset):\n    def __init__(self): raise ValueError\ndata = Data()", 4),
        ("def make():\n    net = Net(7)\n    return net", 7),
        ("class Swish(nn.Module):\n    def forward(self, x): return x\nclass FocalLoss(nn.Module): pass", 4),
        ("class Unused(nn.Module):\n    def __init__(self, c): pass\ndef big(): return Net(8)", 8),
        ("model = Net()\nmodel.conv = nn.Conv2d(3, 2, 3)\nmodel.fc = nn.Linear(1800, 2)", 2),
    ],
)
def test_finding_the_model(project, rest, expected):
    project(model=[NET, rest])
    result = describe("model.py")
    assert width(result) == expected
    assert "input: 3x32x32, the only standard size that fits" in result.stderr


def test_several_models_give_commands_that_work(project):
    project(model=[NET, "def small(): return Net(2)\ndef large(): return Net(9)"])
    commands = pasted(describe("model.py", status=2))
    assert [width(describe(*command)) for command in commands] == [2, 9]


def test_missing_arguments_are_taken_from_the_files_own_call(project):
    project(model=[NET.replace("width=4", "width"), "def test():\n    Net(6)"])
    result = describe("model.py", status=2)
    assert "Net needs width" in result.stderr
    assert width(describe(*pasted(result)[0])) == 6


def test_arguments_and_settings(project):
    project(
        genotypes="V2 = 3",
        model=NET.replace("return self.fc", "x = x * (1 - self.drop_path_prob)\n        return self.fc"),
    )
    assert "--set drop_path_prob=" in describe("model.py:Net(genotypes.V2)", status=2).stderr
    assert width(describe("model.py:Net(genotypes.V2)", "--set", "drop_path_prob=0")) == 3
    assert "did you mean Net?" in describe("model.py:net", status=2).stderr


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"a/parts": NET, "a/model": "from parts import Net\nmodel = Net(5)"}, "a/model.py"),
        ({"a/parts": NET, "a/b/c/model": "from parts import Net\nmodel = Net(5)"}, "a/b/c/model.py"),
        ({"a/lib/parts": NET, "a/models/model": "from lib.parts import Net\nmodel = Net(5)"}, "a/models/model.py"),
        ({"a/parts": NET, "a/b/model": "from ..parts import Net\nmodel = Net(5)"}, "a/b/model.py"),
        (
            {"a/__init__": "from .model import *", "a/parts": NET, "a/model": "from .parts import *\nmodel = Net(5)"},
            "a/model.py",
        ),
        ({"a/__init__": "", "a/parts": NET}, "a.parts:Net(5)"),
        ({"my model-v1.2": [NET, "model = Net(5)"]}, "my model-v1.2.py"),
        ({"random": [NET, "model = Net(5)"]}, "random.py"),
    ],
)
def test_imports(project, files, source):
    project(**files)
    assert width(describe(source)) == 5


def test_two_projects_with_the_same_module_names(project):
    model = "from parts import Net\nmodel = Net()"
    project(**{"a/parts": NET, "a/model": model, "b/parts": NET.replace("width=4", "width=2"), "b/model": model})
    assert [width(describe(f"{folder}/model.py")) for folder in "aba"] == [4, 2, 4]


def test_a_training_script_neither_trains_nor_downloads_nor_writes(project, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"""
        import argparse, os, time, urllib.request, torchvision
        parser = argparse.ArgumentParser()
        parser.add_argument("data")
        parser.add_argument("--width", type=int, default=6)
        args = parser.parse_args()
        print("starting")
        os.makedirs("logs")
        try:
            urllib.request.urlretrieve("http://127.0.0.1:{server.getsockname()[1]}/data.zip")
        except Exception:
            pass
        data = torchvision.datasets.CIFAR10("data")
        loader = torch.utils.data.DataLoader(data)
        model = Net(args.width)
        model.load_state_dict(torch.load("missing.pt"))
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        def train():
            print("TRAINING")
            model(torch.randn(2, 3, 32, 32)).sum().backward()
        for epoch in range(10**9):
            model.train()
            train()
        time.sleep(1000)
        open("done", "w")
        torch.save(model.state_dict(), "model.pt")
        """
        project(train=[NET, script], uses="from train import Net\nmodel = Net(2)")
        results = describe("train.py", "--input", "3x32x32"), describe("uses.py")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(map(width, results)) == [6, 2]
    assert "starting" in results[0].stderr
    assert "TRAINING" not in results[0].stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"train.py", "uses.py", "__pycache__"}


@pytest.mark.parametrize(
    "script",
    ["classes = open('classes.txt').readlines()\nmodel = Net(len(classes))",
     "config = {'width': 2}\nconfig.update(eval(open('config').read()))\nmodel = Net(**config)",
     "model = Net()\nmodel.fc = nn.Linear(3600, len(open('classes.txt').read()))"],
)  # fmt: skip
def test_a_model_that_depends_on_a_skipped_line_is_not_guessed(project, script):
    project(model=[NET, script])
    assert "was not run" in describe("model.py", status=2).stderr


def test_pretrained_weights_are_not_fetched(project, monkeypatch):
    monkeypatch.setattr("torch.hub.download_url_to_file", lambda *args, **kwargs: pytest.fail("it downloaded"))
    project(model="import torchvision\nmodel = torchvision.models.squeezenet1_1(weights='DEFAULT')")
    assert describe("model.py", "--input", "3x224x224").stdout == describe("torchvision:squeezenet1_1").stdout


def test_fixed_values_come_from_a_local_checkpoint(project):
    torch.save({"scale": torch.tensor([2.0, 7.0])}, "saved.pt")
    source = """
    class Scale(nn.Module):
        def forward(self, x): return x * self.scale
    model = Scale()
    model.register_buffer("scale", torch.ones(2))
    model.load_state_dict(torch.load("saved.pt", map_location="cuda"))
    """
    project(model=source)
    assert "values:2-7" in describe("model.py", "--input", "2").stdout


ANY_SIZE = "model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1))\n"


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("example_input = torch.zeros(2, 3, 20, 40)", "3x20x40, from example_input"),
        ("model.default_cfg = {'input_size': (3, 20, 40)}", "3x20x40, from the model's configuration"),
        ("def test():\n    model(torch.randn(2, 3, 20, 40))\n    torch.ones(2, 5)", "3x20x40, from line 6"),
        ("if __name__ == '__main__':\n    summary(model, input_size=(3, 20, 40))", "3x20x40, from line 6"),
    ],
)
def test_a_declared_size(project, rest, said):
    project(model=[ANY_SIZE, rest])
    result = describe("model.py")
    assert said in result.stderr
    assert "in_size:40-20-3" in result.stdout


def test_a_size_is_never_assumed(project):
    project(model=ANY_SIZE, odd="model = nn.Conv1d(7, 4, 3)", mlp="model = nn.Linear(17, 2)")
    commands = pasted(describe("model.py", status=2))
    assert len({describe(*command).stdout for command in commands}) == len(commands) == 4
    assert "no standard input size fits" in describe("odd.py", status=2).stderr
    assert "input: 17," in describe("mlp.py").stderr
    assert "a size has no batch" in describe("model.py", "--input", "1x3x32x32", status=2).stderr


def test_several_inputs_with_dtypes(project):
    project(model="class Two(nn.Embedding):\n    def forward(self, ids, x): return super().forward(ids) + x")
    assert "dtype:Int" in describe("model.py:Two(9, 4)", "--input", "5:long", "--input", "5x4").stdout


@pytest.mark.parametrize(
    ("source", "cause", "line"),
    [
        (NET + "x = 1 / 0", "ZeroDivisionError", "x = 1 / 0"),
        (NET + "import not_installed", "ModuleNotFoundError", "import not_installed"),
        (NET + "def f(:", "SyntaxError", "def f(:"),
        (NET.replace("width * 30", "wdth * 30"), "NameError", "wdth * 30"),
        (NET.replace("self.conv(x)", "self.cnv(x)"), "AttributeError", "self.cnv(x)"),
        (NET.replace("self.conv(x)", "self.conv(x).unique()"), "cannot describe unique", ".unique()"),
    ],
)
def test_an_exception_shows_the_users_line(project, source, cause, line):
    project(model=source)
    message = describe("model.py", status=2).stderr
    assert cause in message
    assert line in message
    assert "model.py:" in message
    assert "arctext/pytorch" not in message
