"""Whether a statement, or a model, reads something that a skipped line may have changed."""

import inspect
from typing import Any

from torch import nn

from arctext.loading.script.effects import effects_of_calling
from arctext.loading.script.objects import Effects
from arctext.loading.script.places import ANY_KEY, Place
from arctext.loading.script.skips import Skip
from arctext.loading.script.state import Script


def tainted_read(script: Script, effects: Effects) -> Skip | None:
    """The skipped line that may have changed something that these effects read."""
    if not script.places:
        return None
    for place in effects.reads:
        taint = script.places.taint_of(place)
        if taint:
            return taint
    roots = {id(root): root for root in effects.reads_inside}
    for root in roots.values():
        for part in script.sources.reachable(root):
            for taint in script.places.taints_in(part).values():
                # A model may hold all of the script's arguments. Its code is read to see which it uses.
                if not (taint.is_argument and isinstance(root, nn.Module)):
                    return taint
    return None


def taint_of_model(script: Script, model: nn.Module) -> Skip | None:
    """The skipped line that may have changed the model, its classes, or anything that its `forward` reads."""
    if not script.places:
        return None
    modules = list(model.modules())
    effects = effects_of_calling(script, [code for module in modules for code in _own_code(script, module)])
    effects.reads_inside = [x for x in effects.reads_inside if not isinstance(x, nn.Module)]
    for module in modules:
        for key in script.places.taints_in(module):
            if _may_use(script, module, key, modules):
                effects.reads.append(Place(module, key))
        tensors = (*module._parameters.values(), *module._buffers.values())
        for owner in (module._modules, module._parameters, *tensors, *type(module).__mro__):
            effects.reads.append(Place(owner, ANY_KEY))
        if not script.sources.is_own(type(module)):  # its code is not read, so it may use any of its settings
            effects.reads_inside += [x for name, x in vars(module).items() if not name.startswith("_")]
    return tainted_read(script, effects)


def _own_code(script: Script, module: nn.Module) -> list[Any]:
    """The project's functions that calling the module may run."""
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    candidates = (module.forward, *hooks, *vars(module).values())
    return [x for x in candidates if script.sources.defines(x) and not isinstance(x, nn.Module | type)]


def _may_use(script: Script, module: nn.Module, key: Any, modules: list[nn.Module]) -> bool:
    """A new attribute, such as `model.class_to_idx`, is only a note, unless a container or a library's code sees it."""
    if not isinstance(key, str) or hasattr(module, key) or hasattr(type(module), "__iter__"):
        return True
    classes = {base for x in modules for base in type(x).__mro__}
    return any(_mentions(cls, key) for cls in classes if not script.sources.is_own(cls))


def _mentions(cls: type, name: str) -> bool:
    for method in filter(inspect.isfunction, vars(cls).values()):
        code = getattr(inspect.unwrap(method), "__code__", method.__code__)
        if name in code.co_names or name in code.co_consts:
            return True
    return False
