"""What users stored under format 1 must open and hash alike in every release. `pytest --add-golden` only adds."""

import hashlib
import json
import random
from functools import partial

import pytest
import torch

import arctext
from arctext.ops import OPS
from tests.core import sameness
from tests.core.cases import CASES
from tests.core.dags import FAMILIES, cycles
from tests.core.golden import FOLDER, TEXTS, golden_entries, golden_texts
from tests.core.models import function

MODELS = CASES | {
    f"{verdict}.{rule}.{index}": (partial(sameness.layers, spelling), sameness.SIZE)
    for verdict, rules in (("same", sameness.SAME), ("different", sameness.DIFFERENT))
    for rule, spellings in rules.items()
    for index, spelling in enumerate(spellings[:1] if verdict == "same" else spellings)
}
# Forms of numbers and of named sizes that no operation's case has.
FORMS = {
    "exact_factor": (lambda x: torch.sin(x * 1234.56789), (4,)),
    "exact_comparison": (lambda x: x > 0.123456789, (4,)),
    "exact_remainder": (lambda x: x % 0.123456789, (4,)),
    "named_multiple": (lambda x: x.unflatten(1, (-1, 4)).sum(2), ("L", 2)),
    "named_bound": (lambda x: x + torch.arange(128.0)[: x.shape[1], None], ("L", 2)),
    "named_product": (lambda x: x.flatten(2).softmax(2), (2, "H", "W")),
    "named_pair": (lambda x, y: x @ y.mT, [("L", 2), ("M", 2)]),
    "named_tied": (lambda x, y: x + y[:, : x.shape[1]], [("L", 2), ("M", 2)]),
}
MODELS |= {name: (partial(function, forward), size) for name, (forward, size) in FORMS.items()}
# Models whose first text was wrong, as the changelog says. That text stays, and still opens.
MENDED = {"pair_hypot"}


def test_stored_texts_keep_their_hashes():
    entries = golden_entries()
    assert len(entries) > 300
    for name, digest, text in entries:
        arch = arctext.parse(text)
        assert (arch.text, arch.hash) == (text, digest), name


def test_every_operation_has_a_stored_text():
    assert OPS.keys() <= {node.op.name for text in golden_texts().values() for node in arctext.parse(text).nodes}


def test_models_keep_their_texts(request):
    stored = golden_texts()
    for name, (make, size) in MODELS.items():
        name += ".mended" * (name in MENDED)
        arch = arctext.describe(make(), input_size=size)
        if name not in stored and request.config.getoption("--add-golden"):
            with TEXTS.open("a", encoding="utf-8", newline="") as file:
                file.write(f"# {name} {arch.hash}\n{arch.text}")
        else:
            assert arch.text == stored[name], name


def ordering_digest(family):
    make, text_of = FAMILIES.get(family, (lambda rng: cycles(*rng.choices([4, 6, 8], k=3)), arctext.canonical_text))
    return hashlib.sha224("".join(text_of(make(random.Random(seed))) for seed in range(200)).encode()).hexdigest()


@pytest.mark.parametrize("family", [*FAMILIES, "cycles"])
def test_the_tie_break_keeps_its_choices(family):
    assert ordering_digest(family) == json.loads((FOLDER / "orderings.json").read_text())[family]


def test_stored_weights_give_the_stored_outputs():
    module = arctext.build(arctext.load(FOLDER / "net.arc"), FOLDER / "net.safetensors").eval()
    sample = arctext.load_weights(FOLDER / "sample.safetensors")
    torch.testing.assert_close(module(sample["input"]), sample["output"], atol=1e-4, rtol=1e-4)
