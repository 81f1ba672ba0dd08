"""Finds the batch sizes at which a model makes other calls than those that were recorded."""

import itertools
from typing import Any

import torch

from arctext.ops import BATCH
from arctext.pytorch.batch.probe import Escaped
from arctext.pytorch.batch.replay import Diverged, Log, Replay
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.capture.results import result_form
from arctext.pytorch.capture.running import as_called
from arctext.pytorch.recording.stochastic_depth import recognising_stochastic_depth
from arctext.pytorch.recording.tracer import Tracer

_MOST_DOUBTS = 8
# Where the batch size cannot be followed, these are tried: each up to 32, then steps of an eighth or less up to 1024.
_MANY_BATCHES = [
    *range(2, 32),
    *[batch for start in (32, 64, 128, 256, 512) for batch in range(start, 2 * start, start // 8)],
    1024,
]


def diverging_batches(model: Any, arguments: Arguments, tracer: Tracer, log: Log) -> dict[int, str]:
    """Replays the run at a batch of one, at the example's, at those that the code sets apart, and at its own."""
    watch = tracer.memory.batch
    if watch.first_reader is None or not (watch.may_miss_uses or watch.doubts):
        return {}
    batches = [1, arguments.batch_size(), *sorted(watch.doubts)[:_MOST_DOUBTS], BATCH]
    with recognising_stochastic_depth(tracer.state.modules), as_called():
        diverging = [batch for batch in dict.fromkeys(batches) if not _repeats(model, arguments, tracer, log, batch)]
        if watch.may_miss_uses and _loses_the_batch(model, arguments, tracer, log):
            further = (batch for batch in _MANY_BATCHES if not _repeats(model, arguments, tracer, log, batch))
            diverging += itertools.islice(further, _MOST_DOUBTS)
    return {batch: watch.doubts.get(batch, watch.first_reader) for batch in diverging}


def _loses_the_batch(model: Any, arguments: Arguments, tracer: Tracer, log: Log) -> bool:
    """Whether the code makes a float or a plain integer of the batch size, on which it may then branch."""
    tracer.memory.batch.is_probing = True
    try:
        return not _repeats(model, arguments, tracer, log, BATCH)
    except Escaped:
        return True
    finally:
        tracer.memory.batch.is_probing = False


def _repeats(model: Any, arguments: Arguments, tracer: Tracer, log: Log, batch: int) -> bool:
    inputs = iter(log.inputs)
    args, kwargs = arguments.replace_tensors(lambda tensor, path: next(inputs))
    outputs: list[torch.Tensor] = []
    tracer.memory.batch.replayed = batch
    try:
        with Replay(log, batch) as replay:
            result = model(*args, **kwargs)
        form = result_form(result, outputs)
    except (Exception, SystemExit, Diverged):
        return False
    finally:
        tracer.memory.batch.replayed = None
    return replay.is_complete() and form == log.form and replay.is_same(log.outputs, outputs)
