"""Which of a model's values a skipped line leaves in doubt, and whether the text holds any of them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.script.doubts import doubt, storage_of
from arctext.loading.script.effects import effects_of_calling
from arctext.loading.script.ledger import ANY_KEY, Skip, is_own, ledger
from arctext.loading.script.libraries import ZOOS, Callee, callee_of
from arctext.loading.script.objects import Effects, learned_statistics

_MANY_STEPS = 10**6


def doubt_models(skip: Skip, effects: Effects) -> None:
    """The line may have trained the models that it uses, or loaded a checkpoint into them."""
    may_train = skip.cause or effects.harm or effects.runs_module or effects.calls_strangers
    used = {x for x in effects.reads_inside if may_train and isinstance(x, nn.Module)}
    for model in used | set(effects.loaded):
        doubt(_learned(model), skip)
    for module in {part for model in used for part in model.modules()} - ledger.modules_run:
        ledger.modules_run.add(module)
        _doubt_what_forward_updates(module, skip)
    is_own_checkpoint = ledger.takes_state or any("would have written" in x.reason for x in skip.chain())
    for model in () if is_own_checkpoint else effects.loaded:
        doubt_checkpoint(model, skip)
    ledger.takes_state |= effects.takes_state
    _note_unloaded(skip, effects)


def _note_unloaded(skip: Skip, effects: Effects) -> None:
    """A line that reads a checkpoint may copy it into any network that it uses, by whatever means."""
    used = [*effects.handled, *effects.reads_inside, *(place.owner for place in effects.reads)]
    for model in {*effects.refilled, *(x for x in used if effects.reads_checkpoint and isinstance(x, nn.Module))}:
        ledger.unloaded.update(dict.fromkeys(model.parameters(), skip))


def doubt_checkpoint(model: nn.Module, skip: Skip) -> None:
    """A checkpoint from elsewhere was not loaded, and it may hold other values for any buffer that is saved."""
    doubt(_learned(model), skip)
    for module in model.modules():
        buffers = _saved_buffers(module)
        if callee_of(type(module)).is_in(ZOOS):  # their constructors compute the tables that their checkpoints hold
            buffers = list(filter(_is_placeholder, buffers))
        doubt(buffers, skip)


def _is_placeholder(buffer: torch.Tensor | None) -> bool:
    """Zeros or ones that wait for a checkpoint's values, as in a frozen BatchNorm."""
    if buffer is None or buffer.is_meta or not buffer.is_floating_point():
        return False
    with torch._C.DisableTorchFunction():  # this look is not the script's
        return bool((buffer == 0).all() or (buffer == 1).all())


def _learned(model: nn.Module) -> list[torch.Tensor]:
    return [*model.parameters(), *learned_statistics(model).values()]


def _saved_buffers(module: nn.Module) -> list[Any]:
    left_out = {*module._non_persistent_buffers_set, "num_batches_tracked"}  # that one is never in a text
    return [x for name, x in module._buffers.items() if name not in left_out]


def _doubt_what_forward_updates(module: nn.Module, skip: Skip) -> None:
    """Such as a codebook or a count of steps. What is updated in every mode, and never saved, is only a cache."""
    if not is_own(type(module)):
        if not Callee(type(module).__module__, "").is_familiar:
            doubt(_saved_buffers(module), skip)
        return
    effects = effects_of_calling([module.forward])
    asks_for_the_mode = any(place.key == "training" for place in effects.reads)
    saved = set(map(id, _saved_buffers(module)))
    for owner, key in effects.writes:
        is_attribute = isinstance(owner, nn.Module) and key is not ANY_KEY
        value = getattr(owner, key, None) if is_attribute else owner
        if asks_for_the_mode or id(value) in saved:
            doubt([value], skip)
            if is_attribute and isinstance(value, int | float):
                ledger.doubtful_numbers.setdefault((owner, key), skip)


def doubt_in_text(model: nn.Module, has_the_same_text: Callable[[], bool]) -> Skip | None:
    """The skipped line whose doubtful values show in the text. To find out, they are altered for a moment."""
    if not (ledger.doubtful_memory or ledger.doubtful_numbers):
        return None
    learned = set(map(storage_of, _learned(model)))
    memory = {storage: skip for storage, skip in ledger.doubtful_memory.items() if storage not in learned}
    for skip in dict.fromkeys([*memory.values(), *ledger.doubtful_numbers.values()]):
        with ExitStack() as undo:
            for storage in [storage for storage, cause in memory.items() if cause is skip]:
                undo.callback(storage.copy_, storage.clone())
                content = torch.empty(0, dtype=torch.uint8).set_(storage)
                content.fill_(0 if content.any() else 1)
            for owner, key in [place for place, cause in ledger.doubtful_numbers.items() if cause is skip]:
                if isinstance(value := getattr(owner, key, None), int | float):
                    undo.callback(setattr, owner, key, value)
                    setattr(owner, key, not value if isinstance(value, bool) else value + _MANY_STEPS)
            try:
                if not has_the_same_text():
                    return skip
            except ArcTextError:
                return skip
    return None
