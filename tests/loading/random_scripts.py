"""Seeded training scripts that mix ways to configure, to replace a head, to train and to save."""

import contextlib
import io
import random
import runpy
import sys
import warnings
from textwrap import indent

import arctext
from tests.loading.describing import blamed
from tests.loading.forks import command, contents, in_fork

BUILT = "pass  # the model is complete"

IMPORTS = """import argparse, atexit, copy, json, logging, os, sqlite3, sys, threading
from pathlib import Path
import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
"""
NET = """
class Net(nn.Module):
    def __init__(self, width=4, classes=3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU())
        self.fc = nn.Linear(width, classes)

    def forward(self, x):
        return self.fc(self.body(x).mean((2, 3)))
"""
# Each part is (definitions, statements). A configuration also has the expression for the width, and a way to set it.
CONFIGURATIONS = [
    ("", "width = {w}", "width", "width = {n}"),
    ("WIDTH = {w}\ndef set_width(n):\n    global WIDTH\n    WIDTH = n", "", "WIDTH", "set_width({n})"),
    ("", "cfg = {{'lr': 0.1, 'net': {{'width': {w}}}}}\nalias = cfg['net']", "cfg['net']['width']",
     "alias['width'] = {n}"),
    ("cfg = dict(width={w})", "", "cfg.get('width', 2)", "cfg.update(width={n})"),
    ("class Config:\n    width = {w}", "settings = Config()", "settings.width", "Config.width = {n}"),
    ("import config", "", "config.WIDTH", "config.WIDTH = {n}"),
    ("import config\ndef adjust(n):\n    setattr(config, 'WIDTH', n)", "", "config.WIDTH", "adjust({n})"),
    ("", "parser = argparse.ArgumentParser()\nparser.add_argument('--width', type=int, default={w})\n"
         "args = parser.parse_args()", "args.width", "args.width = {n}"),
    ("def get_args():\n    parser = argparse.ArgumentParser()\n    parser.add_argument('--width', default={w})\n"
     "    return parser.parse_args()", "args = get_args()", "args.width", "vars(args)['width'] = {n}"),
]  # fmt: skip
SET_UPS = [
    ("", ""),
    ("", "os.makedirs('logs', exist_ok=True)\nlogging.basicConfig(filename='logs/run.log', level=logging.INFO)"),
    ("", "torch.manual_seed(1)\ndevice = torch.device('cuda' if torch.cuda.is_available() else 'cpu')"),
    ("def set_up():\n    Path('out').mkdir(exist_ok=True)\n    Path('out/note.txt').write_text(str(os.getpid()))",
     "set_up()"),
    ("", "with open('settings.json', 'w') as file:\n    json.dump({'pid': os.getpid()}, file)"),
]  # fmt: skip
DATA = [
    ("", "data = TensorDataset(torch.randn(6, 3, 8, 8), torch.randint(2, (6,)))\nloader = DataLoader(data, 3)"),
    ("def load():\n    data = TensorDataset(torch.randn(6, 3, 8, 8), torch.randint(2, (6,)))\n"
     "    return data, DataLoader(data, 3)", "data, loader = load()"),
    ("", "data = [(torch.randn(3, 3, 8, 8), torch.randint(2, (3,))) for _ in range(6)]\nloader = data"),
]  # fmt: skip
MAKINGS = [
    ("", "model = Net({width})"),
    ("", "model = Net(width={width}, classes=4).to('cpu')"),
    ("def build(width):\n    net = Net(width)\n    net.body[2] = nn.GELU()\n    return net", "model = build({width})"),
    ("KINDS = {{'net': Net}}", "model = KINDS['net']({width})"),
]
HEADS = [
    ("", ""),
    ("", "model.fc = nn.Linear(model.fc.in_features, {n})"),
    ("", "same = model\nsame.fc = nn.Linear(same.fc.in_features, {n})"),
    ("def new_head(net, n):\n    net.fc = nn.Linear(net.fc.in_features, n)", "new_head(model, {n})"),
    ("def prepare(net, n):\n    os.makedirs('runs', exist_ok=True)\n    net.fc = nn.Linear(net.fc.in_features, n)",
     "prepare(model, {n})"),
    ("def restart(net, n):\n    torch.save(net.state_dict(), 'start.pt')\n"
     "    setattr(net, 'fc', nn.Linear(net.fc.in_features, n))\n    return net", "model = restart(model, {n})"),
    ("", "for part in [model]:\n    part.add_module('fc', nn.Linear(part.fc.in_features, {n}))"),
]  # fmt: skip
LOOP = """optimiser = torch.optim.SGD({0}.parameters(), 0.1)
for x, y in loader:
    {0}.train()
    loss = nn.functional.cross_entropy({0}(x), y)
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_({0}.parameters(), 1)
    optimiser.step()
    logging.info('loss %f', loss.item())
"""
TRAININGS = [
    ("", ""),
    ("", LOOP.format("model")),
    ("def train(net, loader):\n" + indent(LOOP.format("net"), "    "),
     "for epoch in range(2):\n    train(model, loader)"),
    ("def fit(net, loader):\n" + indent(LOOP.format("net") + "return net", "    "), "model = fit(model, loader)"),
    ("class Trainer:\n    def __init__(self, net):\n        self.net = net\n    def run(self, loader):\n"
     + indent(LOOP.format("self.net"), " " * 8), "trainer = Trainer(model)\ntrainer.run(loader)"),
    ("", "try:\n" + indent(LOOP.format("model"), "    ") + "except KeyboardInterrupt:\n    print('stopped')"),
]  # fmt: skip
SAVES = [
    "torch.save({0}.state_dict(), 'm.pt')",
    "safetensors.torch.save_file({0}.state_dict(), 'm.safetensors')",
    "torch.jit.script({0}).save('m.ts')",
    "torch.jit.trace({0}, torch.randn(2, 3, 8, 8)).save('m.trace')",
    "torch.onnx.export({0}, torch.randn(2, 3, 8, 8), 'm.onnx', dynamo=False)",
    "np.save('w.npy', {0}.fc.weight.detach().numpy())",
    "{0}.fc.weight.detach().numpy().tofile('w.bin')",
    "db = sqlite3.connect('runs.db')\ndb.execute('create table if not exists runs (x)')\n"
    "db.execute('insert into runs values (?)', ({0}.fc.bias[0].item(),))\ndb.commit()",
]
SAVERS = [
    "save(model)",
    "atexit.register(save, model)",
    "atexit.register(lambda: save(model))",
    "threading.Thread(target=save, args=(model,)).start()",
    "worker = threading.Timer(0.01, lambda: save(model))\nworker.start()",
]


def project(seed):
    """The files of one project. In about one of seven, the model depends on the data's length."""
    rng = random.Random(seed)
    definitions = []

    def part(choices, **values):
        definition, statements = (text.format(**values) if values else text for text in rng.choice(choices))
        definitions.append(definition)
        return statements

    def number():
        return "len(data)" if rng.random() < 0.15 else str(rng.randint(2, 9))

    width = rng.randint(5, 9)
    definition, setting, reading, changing = rng.choice(CONFIGURATIONS)
    definitions.append(definition.format(w=width))
    steps = [setting.format(w=width), part(SET_UPS), part(DATA)]
    steps.append(changing.format(n=number()) if rng.random() < 0.6 else "")
    steps.append(part(MAKINGS, width=reading))
    later = [part(HEADS, n=number()), part(TRAININGS)]
    steps += later if rng.random() < 0.7 else later[::-1]
    saves = rng.sample(SAVES, rng.randint(1, 3))
    steps += [save.format("model") for save in saves[1:]]
    definitions.append("def save(net):\n" + indent(saves[0].format("net"), "    "))
    steps += [BUILT, rng.choice(SAVERS)]
    body = "\n".join(filter(None, steps))
    body = rng.choice([
        body,
        "if __name__ == '__main__':\n" + indent(body, "    "),
        "def main():\n" + indent(body, "    ") + "\n\nif __name__ == '__main__':\n    main()",
    ])  # fmt: skip
    own_file = rng.random() < 0.4
    source = "\n".join([IMPORTS, "from network import Net" if own_file else NET, *filter(None, definitions), body, ""])
    return {"script.py": source, "config.py": f"WIDTH = {width}\n", "network.py": "from torch import nn\n" + NET}


def _real_hash(source):
    """Runs the script as Python does, and describes the model that it has built."""
    sys.argv, sys.path[0], sys.dont_write_bytecode = ["script.py"], ".", True
    with open("real.py", "w") as file:
        file.write(source.replace(BUILT, "built.append(model)"))
    built = []
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path("real.py", {"built": built}, "__main__")
    return arctext.describe(built[0], input_size=(3, 8, 8)).hash


def outcome(seed, folder):
    """The right answers are "hash" and "needs the data". Any other says what went wrong."""
    files = project(seed)
    for place in "real", "fresh":
        (folder / place).mkdir()
        for name, source in files.items():
            (folder / place / name).write_text(source)
    expected = in_fork(folder / "real", _real_hash, files["script.py"])
    folder /= "fresh" if seed % 4 == 0 else "real"  # mostly beside the trained files, which must survive
    before = contents(folder)
    status, out, errors = in_fork(folder, command, "hash", "script.py", "--input", "3x8x8")
    if contents(folder) != before:
        return "files changed"
    if status == 0:
        return "hash" if out.strip() == expected else f"another model\n{errors}"
    named = blamed(errors, folder / "script.py")
    if status != 2 or not named:
        return f"no line is named\n{errors}"
    loads_data = named[-1].startswith(("data = ", "data, loader = "))
    if loads_data and "len(data)" in files["script.py"]:
        return "needs the data"
    return f"another line is named\n{errors}"
