"""`hf:NAME` and `hf:FOLDER`: a transformers model from its configuration. No code of a repository is ever run."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn

from arctext import limits
from arctext.collector import heavy_imports
from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.files import read_text
from arctext.pytorch.uninitialised import without_weights


def hub_model(name: str, initialised: bool, pretrained: bool) -> nn.Module:
    """With its published weights if `pretrained`, with random ones if `initialised`, and otherwise with none."""
    with needs_extra("hub"):
        import transformers

    with _quietly(transformers):
        with heavy_imports():  # transformers imports a model's code on first use
            config = _configuration(transformers, name)
            kind = _model_class(transformers, config, name)
        with without_weights():
            model = _from_configuration(kind, config)
        if not (initialised or pretrained):
            return model
        limits.check(sum(x.numel() for x in model.parameters()), limits.BUILT_VALUES, "parameters to allocate")
        return _with_weights(type(model), name) if pretrained else _from_configuration(kind, config)


@contextmanager
def _quietly(transformers: Any) -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _configuration(transformers: Any, name: str) -> Any:
    if os.path.isdir(name) and not os.path.isfile(os.path.join(name, "config.json")):
        raise ArcTextError(f"the folder {name} has no config.json")
    if not os.path.exists(name) and (name.startswith((".", "/")) or name.count("/") > 1):
        raise ArcTextError(f"cannot read {name}: No such folder")
    place = name
    try:
        with _plain_configuration(name) if os.path.isdir(name) else nullcontext(name) as place:
            config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    except Exception as error:  # a configuration is checked by its own class, with errors of any kind
        cause = re.sub(r":\n\s*", ": ", str(error).strip()).partition("\n")[0].replace(str(place), name)
        if "custom code" in cause:
            cause = "its model is code in the repository, which arctext never runs. Name a .py file that makes it"
        raise ArcTextError(f"cannot read the configuration of hf:{name}: {cause}") from None
    config._name_or_path = ""  # which would say that weights were loaded
    # A configuration may name a kernel, which is code from the hub. Each model's own choice computes the same.
    config._attn_implementation = config._experts_implementation = None
    return config


@contextmanager
def _plain_configuration(folder: str) -> Iterator[str]:
    """A folder with a copy of its config.json. transformers takes no byte order mark, and does not locate a fault."""
    settings = json.loads(read_text(os.path.join(folder, "config.json")))
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, "config.json").write_text(json.dumps(settings), "utf-8")
        yield copy


def _model_class(transformers: Any, config: Any, name: str) -> Any:
    """The class that the weights were saved from, or else the model without a head."""
    for saved in config.architectures or ():
        kind = getattr(transformers, saved, None) if isinstance(saved, str) else None
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            return kind
    if config.model_type == "timm_wrapper":
        return transformers.TimmWrapperForImageClassification
    if config.architectures and str(config.architectures[0]).endswith("LMHeadModel"):  # a name of older releases
        return transformers.AutoModelForCausalLM
    if config.architectures:
        raise ArcTextError(f"hf:{name} is a {config.architectures[0]!s:.80}, which transformers does not have")
    return transformers.AutoModel


def _from_configuration(kind: Any, config: Any) -> nn.Module:
    if issubclass(kind, nn.Module):
        return kind._from_config(config, dtype=torch.float32).eval()
    return kind.from_config(config, dtype=torch.float32, trust_remote_code=False).eval()


def _with_weights(kind: Any, name: str) -> nn.Module:
    import transformers

    try:
        model, report = kind.from_pretrained(
            name, config=_configuration(transformers, name), dtype=torch.float32, output_loading_info=True
        )
    except OSError as error:
        raise ArcTextError(f"cannot fetch the weights of hf:{name}: {str(error).strip().splitlines()[0]}") from None
    if missing := sorted(report["missing_keys"]):
        raise ArcTextError(f"the checkpoint of hf:{name} lacks {len(missing)} tensors, such as {missing[0]}")
    model.name_or_path = name
    return model
