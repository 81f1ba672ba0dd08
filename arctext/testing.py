"""Pins a model's architecture in a test."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from arctext.api.architectures import diff
from arctext.api.models import describe
from arctext.files import StrPath, read_text
from arctext.formats.model_files import load

__all__ = ["assert_architecture"]

UPDATE_VARIABLE = "ARCTEXT_UPDATE"


def assert_architecture(
    model: Any,
    example: Any,
    path: StrPath,
    *,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
    ignore: str | Sequence[str] = (),
) -> None:
    """Fails with the diff unless the model is the network in the .arc file.

    With ARCTEXT_UPDATE=1 in the environment it writes the file instead.

    Args:
        model, example, kwargs, training: As for `arctext.describe`. Beside a network's name, the example may be None.
        path: The .arc file, which is committed with the test.
        ignore: As for `arctext.diff`.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    arch = describe(model, example, kwargs=kwargs, training=training)
    if os.environ.get(UPDATE_VARIABLE) == "1":
        return arch.save(path)
    if not os.path.exists(path):
        raise AssertionError(f"{path} does not exist. To write it, run the test with {UPDATE_VARIABLE}=1.")
    if read_text(path) != arch.text and (found := diff(load(path), arch, ignore)):
        raise AssertionError(
            f"the model is no longer the network in {path}:\n{found.text()}"
            f"If that is intended, run the test with {UPDATE_VARIABLE}=1."
        )
