"""The files and folders that a line would have changed, had it run. What reads one of them is skipped in turn."""

import ast
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from arctext.loading.script.folders import cache_folders, is_within
from arctext.pytorch.source.installed import is_installed

ANYTHING = "*"  # in a path or a command, it stands for the part that is unknown

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/share")
_BLANK = re.compile(r"\{[^{}]*\}|%[-#0 +.\d]*[a-z]")
_SHELL_SYNTAX = re.compile(r"[;&|<>$`\n]")
_PROGRAMS_THAT_WRITE_NOTHING = (
    "nvidia-smi", "nvcc --version", "echo", "clear", "cls", "ls", "pwd", "date", "hostname", "uname", "free", "df",
    "true", "git rev-parse", "git describe", "git status", "git log", "git diff", "pip install", "pip list",
    "pip freeze",
)  # fmt: skip


@dataclass
class StaleFiles:
    """Each table gives, for a path or a pattern, the line that would have written it."""

    paths: dict[str, str] = field(default_factory=dict)  # absolute; all that is in a folder counts too
    names: dict[str, str] = field(default_factory=dict)  # of files whose folder is not certain
    folders: dict[str, str] = field(default_factory=dict)  # absolute; they would have been made, and no more
    made_folders: set[str] = field(default_factory=set)  # those that surely would exist by now

    def add_paths(self, paths: Iterable[str], writer: str) -> None:
        for path in paths:
            self.paths.setdefault(_absolute(path), writer)

    def add_guesses(self, words: Iterable[str], writer: str) -> None:
        """Of a line that was only read: each word may be a path, or its last part."""
        for word in words:
            self.add_paths([word], writer)
            name = os.path.basename(word)
            if name != ANYTHING:
                self.names.setdefault(name, writer)

    def add_folders(self, paths: Iterable[str], writer: str, surely: bool = False) -> None:
        for path in map(_absolute, paths):
            while path != os.path.dirname(path) and not os.path.isdir(path):
                self.folders.setdefault(path, writer)
                if surely:
                    self.made_folders.add(path)
                path = os.path.dirname(path)

    def objection_to_reading(self, path: str) -> str | None:
        """Why a line that reads this file is skipped, if it is."""
        if not (self.paths or self.names):
            return None
        writer = self._writer_of(os.path.realpath(path))
        return writer and f"reads {os.path.basename(path)}, which {writer} would have written"

    def _writer_of(self, path: str) -> str | None:
        """The line that would have written this absolute path."""
        name = os.path.basename(path)
        writers = [writer for pattern, writer in self.names.items() if _matches(name, pattern)]
        for pattern, writer in self.paths.items():
            if _matches(path, pattern) or _matches(path, os.path.join(pattern, ANYTHING)):
                writers.append(writer)
        if writers and (path in self.paths or _is_the_users(path)):
            return writers[0]
        return None

    def maker_of(self, path: str) -> str | None:
        """The line that may have made a folder at this absolute path."""
        return next((writer for pattern, writer in self.folders.items() if _matches(path, pattern)), None)

    def changer_of_listing(self, pattern: str) -> str | None:
        """The line that would have added or removed a path that matches this absolute pattern, as `glob` reads it."""
        for path, writer in (self.folders | self.paths).items():
            is_as_deep = "**" in pattern or path.count(os.sep) == pattern.count(os.sep)
            if is_as_deep and fnmatchcase(path, pattern):
                return writer
        return self._writer_of(pattern) or self.maker_of(pattern)


def _absolute(path: str) -> str:
    return path if path.startswith(ANYTHING) else os.path.realpath(os.path.expanduser(path))


def _matches(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern.replace("[", "[[]"))


def _is_the_users(path: str) -> bool:
    if is_within(path, os.getcwd()):
        return not is_installed(path)
    return not (is_installed(path) or any(is_within(path, x) for x in (*_SYSTEM_FOLDERS, *cache_folders())))


def pattern_of(node: ast.AST) -> str:
    """The text that an expression spells, as far as its syntax tells. A list is a program's words."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(map(pattern_of, node.values))
    if isinstance(node, ast.List | ast.Tuple):
        return shlex.join(map(pattern_of, node.elts))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return pattern_of(node.left) + pattern_of(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return _BLANK.sub(ANYTHING, pattern_of(node.left))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
        return _BLANK.sub(ANYTHING, pattern_of(node.func.value))
    return ANYTHING


def written_by_command(command: str) -> tuple[list[str], list[str]]:
    """The files that a program may change, and the folders that it may make. An unknown one may change any file."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = []
    if not words or _SHELL_SYNTAX.search(command):
        return [ANYTHING], []
    if words[0] in _PROGRAMS_THAT_WRITE_NOTHING or " ".join(words[:2]) in _PROGRAMS_THAT_WRITE_NOTHING:
        return [], []
    paths = [word for word in words[1:] if not word.startswith("-")]
    if words[0] == "mkdir":
        return [], paths
    if words[0] in ("rm", "mv", "touch"):
        return paths, []
    if words[0] == "cp" and not any(word.startswith(("-t", "--target")) for word in words):
        return paths[-1:], []
    return [ANYTHING], []
