"""Tells the weights that a model loaded as it was made from those that were only initialised."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def noting_loaded() -> Iterator[set[Tensor]]:
    """Gives the set of the tensors that `load_state_dict` fills within this."""
    loaded: set[Tensor] = set()
    original = nn.Module._load_from_state_dict

    def noting(module: nn.Module, state: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        original(module, state, prefix, *args, **kwargs)
        loaded.update(
            tensor for name, tensor in module._parameters.items() if tensor is not None and prefix + name in state
        )

    nn.Module._load_from_state_dict = noting  # type: ignore[assignment, method-assign]
    try:
        yield loaded
    finally:
        nn.Module._load_from_state_dict = original  # type: ignore[method-assign]


def _is_pretrained(module: nn.Module) -> bool:
    """transformers loads by its own means, and marks what it fills. It notes a path for a mere configuration too."""
    has_path = bool(getattr(module, "name_or_path", ""))
    return has_path and any(getattr(x, "_is_hf_initialized", False) for x in module.parameters())


def fresh_parameters(model: nn.Module, loaded: set[Tensor]) -> list[str]:
    """The names of those that were not loaded."""
    pretrained = {x for module in model.modules() if _is_pretrained(module) for x in module.parameters()}
    return [name for name, x in model.named_parameters() if x not in loaded and x not in pretrained]
