"""Which of a model's values a skipped line taints, and whether the text holds any of them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.script.effects import effects_of_calling
from arctext.loading.script.libraries import ZOOS, Callee, callee_of
from arctext.loading.script.objects import Effects, learned_statistics
from arctext.loading.script.places import ANY_KEY
from arctext.loading.script.skips import Skip
from arctext.loading.script.state import Script
from arctext.loading.script.value_taint import storage_of

_MANY_STEPS = 10**6


def taint_models(script: Script, skip: Skip, effects: Effects) -> None:
    """The line may have trained the models that it uses, or loaded a checkpoint into them."""
    may_train = skip.cause or effects.harm or effects.runs_module or effects.calls_unknown_library
    trained = _networks_in(effects.reads_inside) if may_train else set()
    for model in trained | set(effects.loaded):
        script.values.taint(_learned(model), skip)

    modules = {module for model in trained for module in model.modules()}
    for module in modules - script.modules_skipped:
        script.modules_skipped.add(module)
        _taint_what_forward_updates(script, module, skip)

    is_own_checkpoint = script.takes_state or any("would have written" in x.reason for x in skip.chain())
    if not is_own_checkpoint:
        for model in effects.loaded:
            taint_checkpoint(script, model, skip)
    script.takes_state |= effects.takes_state
    _note_unloaded(script, skip, effects)


def _networks_in(values: list[Any]) -> set[nn.Module]:
    return {value for value in values if isinstance(value, nn.Module)}


def _note_unloaded(script: Script, skip: Skip, effects: Effects) -> None:
    """A line that reads a checkpoint may copy it into any network that it uses, by whatever means."""
    models = set(effects.refilled)
    if effects.reads_checkpoint:
        owners = [place.owner for place in effects.reads]
        models |= _networks_in([*effects.handled, *effects.reads_inside, *owners])
    for model in models:
        script.unloaded.update(dict.fromkeys(model.parameters(), skip))


def taint_checkpoint(script: Script, model: nn.Module, skip: Skip) -> None:
    """A checkpoint from elsewhere was not loaded, and it may hold other values for any buffer that is saved."""
    script.values.taint(_learned(model), skip)
    for module in model.modules():
        buffers = _saved_buffers(module)
        if callee_of(type(module)).is_in(ZOOS):  # their constructors compute the tables that their checkpoints hold
            buffers = list(filter(_is_placeholder, buffers))
        script.values.taint(buffers, skip)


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


def _taint_what_forward_updates(script: Script, module: nn.Module, skip: Skip) -> None:
    """Such as a codebook or a count of steps. What is updated in every mode, and never saved, is only a cache."""
    if not script.sources.is_own(type(module)):
        if not Callee(type(module).__module__, "").is_familiar:
            script.values.taint(_saved_buffers(module), skip)
        return
    effects = effects_of_calling(script, [module.forward])
    asks_for_the_mode = any(place.key == "training" for place in effects.reads)
    saved = set(map(id, _saved_buffers(module)))
    for owner, key in effects.writes:
        is_attribute = isinstance(owner, nn.Module) and key is not ANY_KEY
        value = getattr(owner, key, None) if is_attribute else owner
        if asks_for_the_mode or id(value) in saved:
            script.values.taint([value], skip)
            if is_attribute and isinstance(value, int | float):
                script.values.numbers.setdefault((owner, key), skip)


def taint_in_text(script: Script, model: nn.Module, has_the_same_text: Callable[[], bool]) -> Skip | None:
    """The skipped line whose tainted values show in the text. To find out, they are altered for a moment."""
    numbers = script.values.numbers
    if not (script.values.memory or numbers):
        return None
    learned = set(map(storage_of, _learned(model)))
    memory = {storage: skip for storage, skip in script.values.memory.items() if storage not in learned}
    for skip in dict.fromkeys([*memory.values(), *numbers.values()]):
        with ExitStack() as undo:
            for storage, taint in memory.items():
                if taint is skip:
                    _alter_memory(storage, undo)
            for (module, name), taint in numbers.items():
                if taint is skip:
                    _alter_number(module, name, undo)
            try:
                if not has_the_same_text():
                    return skip
            except ArcTextError:
                return skip
    return None


def _alter_memory(storage: torch.UntypedStorage, undo: ExitStack) -> None:
    undo.callback(storage.copy_, storage.clone())
    content = torch.empty(0, dtype=torch.uint8).set_(storage)
    content.fill_(0 if content.any() else 1)


def _alter_number(module: nn.Module, name: str, undo: ExitStack) -> None:
    value = getattr(module, name, None)
    if isinstance(value, int | float):
        undo.callback(setattr, module, name, value)
        setattr(module, name, not value if isinstance(value, bool) else value + _MANY_STEPS)
