"""Where a named size leaves what can be followed, the text is right at every size or the model is refused."""

import logging
import math
import queue
import threading

import pytest
import torch

import arctext
from tests.core.models import function

TOKENS = ("L", 4)
journal = logging.getLogger(__name__)


def looks_up(x):
    preferred = f"{x.shape[1]}"
    return x * {"50": 2}.get(preferred, 3)


def check_head(name):
    return {"head7": 2}.get(name, 3)


def names_a_head(x):
    message = "head" + str(x.shape[1])
    print(message, end="\r")
    return x * check_head(message)


def positions(x):
    return torch.arange(x.shape[1])[:, None]


REFUSED = {
    "a key": (looks_up, "one value only"),
    "a message that is also a key": (names_a_head, "one value only"),
    "a rounded fraction": (lambda x: x * (positions(x) / (x.shape[1] * 0.1)).floor(), "last bit"),
    "a compared linspace": (lambda x: x * (torch.linspace(-1, 1, x.shape[1]) >= 0)[:, None], "last bit"),
    "more samples than tokens": (lambda x: x if x.size(1) < x.size(0) else -x, "compares the batch size"),
    "the layout of a slice": (lambda x: x if torch.Tensor.is_contiguous(x[:, :5]) else -x, "memory layout"),
    "a formatted fraction": (
        lambda x: x if f"{x.shape[1] * 0.25:.1f}".endswith(".0") else -x,
        "one value only",
    ),
    "a fraction": (lambda x: x * (positions(x) < x.shape[1] * 0.3), "last bit"),
    "linspace": (lambda x: x * torch.linspace(0, 7, x.shape[1]).long()[:, None], "last bit"),
    "the batch": (lambda x: x if x.shape[0] == x.shape[1] else -x, "compares the batch size"),
    "the layout": (lambda x: x if x.transpose(1, 2).is_contiguous() else -x, "memory layout"),
    "a string of a fraction": (lambda x: x if f"{x.shape[1] / 2}" == "25.0" else -x, "one value only"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_at_its_line(case):
    forward, cause = REFUSED[case]
    with pytest.raises(arctext.UnsupportedError, match=rf"(?s){cause}.*test_escaping_sizes\.py:"):
        arctext.describe(function(forward), input_size=TOKENS)


def require(holds, why):
    if not holds:
        raise ValueError(why)


def reports(x):
    note = f"{x.shape[1]} tokens"
    note += f", or {x.shape[1] / 2} pairs"
    journal.debug(note)
    require(x.shape[2] == 4, f"not {x.shape}")
    return x.tanh()


ACCEPTED = {
    "messages": reports,
    "a large bound": lambda x: x.tanh() if x.shape[1] < 2**25 and x.shape[1] <= 1e9 else x,
    "a half": lambda x: x * (positions(x) < x.shape[1] / 2),
    "a factor": lambda x: x * (x.shape[1] * 0.3) + torch.linspace(0, 7, x.shape[1])[:, None],
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_what_can_be_followed_holds_at_every_length(case):
    rebuilt = arctext.build(arctext.describe(function(ACCEPTED[case]), input_size=TOKENS))
    for length in range(1, 60):
        x = torch.randn(1 + length % 2, length, 4)
        torch.testing.assert_close(rebuilt(x), ACCEPTED[case](x), rtol=1e-4, atol=1e-4)


def observe():
    return [
        type(int) is type,
        id(int),
        type(math).__name__,
        torch.backends.mha.get_fastpath_enabled(),
        torch.distributions.Distribution._validate_args,
    ]


def test_another_thread_sees_nothing_change():
    seen = queue.SimpleQueue()  # a list would be put back as it was

    def forward(x):
        thread = threading.Thread(target=lambda: seen.put(observe()))
        thread.start()
        thread.join()
        return x * int(x.shape[1] / 2) / math.sqrt(x.shape[1])

    before, names = observe(), set(globals())
    assert arctext.describe(function(forward), input_size=TOKENS).sizes
    assert seen.qsize() and all(seen.get() == before for _ in range(seen.qsize()))
    assert set(globals()) == names and all(type(name) is str for name in globals())
