"""Where the files of `hf:NAME` are: in a folder, or in a repository, at a revision and in a subfolder of it."""

import os
import re
from typing import Any, NamedTuple

from arctext.errors import ArcTextError

_NAME = re.compile(
    r"(?P<repository>[^/@]+(/[^/@]+)?)(?P<before>/[^@]*)?(@(?P<revision>refs/[^/]+/[^/]+|[^/]+)(?P<after>/.*)?)?"
)


class Place(NamedTuple):
    name: str  # as it was typed
    path: str  # a folder or a repository
    revision: str | None = None
    subfolder: str = ""
    model_class: str | None = None  # where the user names one

    def __str__(self) -> str:
        return f"hf:{self.name}"

    @property
    def options(self) -> dict[str, Any]:
        """For transformers' loaders."""
        return {"revision": self.revision, "subfolder": self.subfolder}

    def file(self, name: str) -> str | None:
        """The path of one of its files, which is fetched if need be. None if there is no such file to be had."""
        from transformers.utils import cached_file

        if os.path.isfile(self.path):  # a configuration alone
            return None
        return cached_file(
            self.path,
            name,
            **self.options,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )


def place_of(name: str) -> Place:
    """A folder, or `owner/model`, which `/subfolder` and `@revision` may follow in either order. Then `:Class`."""
    if os.path.exists(name):
        return Place(name, name)
    home, _, model_class = name.rpartition(":")
    if home and model_class.isidentifier():
        return place_of(home)._replace(name=name, model_class=model_class)
    match = _NAME.fullmatch(name)
    is_below_a_folder = name.count("/") > 1 and os.path.isdir(name.partition("/")[0])
    if name.startswith((".", "/")) or is_below_a_folder:
        raise ArcTextError(f"cannot read {name}: No such folder")
    if not match:
        raise ArcTextError(f"hf:{name} is neither a folder nor a name such as hf:owner/model/subfolder@revision")
    if os.path.exists(match["repository"]):
        raise ArcTextError(f"{match['repository']} is a folder, which has no revisions")
    subfolder = f"{match['before'] or ''}{match['after'] or ''}".strip("/")
    return Place(name, match["repository"], match["revision"], subfolder)


def one_line(error: Exception) -> str:
    """The cause in an error of the library, without its advice."""
    return re.sub(r":\n\s*", ": ", str(error).strip()).partition("\n")[0][:400] or type(error).__name__
