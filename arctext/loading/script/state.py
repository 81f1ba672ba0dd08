"""All that is known about one script while it is loaded."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from arctext.loading.script.patches import Patches, Registries
from arctext.loading.script.places import TaintedPlaces
from arctext.loading.script.skips import Skip
from arctext.loading.script.sources import Sources
from arctext.loading.script.stale_files import StaleFiles
from arctext.loading.script.value_taint import TaintedValues


class ModelCall(NamedTuple):
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    line: int


class MadeModule(NamedTuple):
    module: nn.Module
    line: int


class Script:
    def __init__(self, expression: str | None) -> None:
        self.expression = expression  # what the user asked for in it
        self.entry = ""  # the file that was named, which runs as `__main__` would; empty for a module's name
        self.sources = Sources()

        # The lines that were left out, and what they would have changed
        self.skips: list[Skip] = []
        self.places = TaintedPlaces()
        self.values = TaintedValues(self.sources)
        self.stale_files = StaleFiles()
        self.unloaded: dict[Tensor, Skip] = {}  # parameters that still wait for a checkpoint's values
        self.modules_skipped: set[nn.Module] = set()  # those that a skipped line would have run
        self.takes_state = False  # a skipped line took a `state_dict`, so a later checkpoint is the script's own
        self.lacks_arguments = False  # one of its arguments is None, which may well make a line fail
        self.lacks_pretrained = False  # it asked for published weights, and got none

        # What the lines that ran have done
        self.entered_variables: dict[str, dict[str, Any]] = {}  # such as `main.model`, each with its scope
        self.modules_made: list[nn.Module] = []
        self.made_in_main: list[MadeModule] = []  # under `__main__`, or in a function that was entered
        self.model_calls: list[ModelCall] = []
        self.stops_at_model_call = False  # the running statement calls a model, and nothing needs the result
        self.patches = Patches()
        self.registries = Registries()

    def stale_reason(self, path: str) -> str | None:
        """Why a file must not be read, if it is out of date."""
        if path in self.sources.trees:  # those are only read again to quote them
            return None
        return self.stale_files.objection_to_reading(path)
