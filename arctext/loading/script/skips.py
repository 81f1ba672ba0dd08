"""A line that was not run, and why."""

import ast
import linecache
import os
from dataclasses import dataclass

# The reasons that decide something later. Like any other, each completes "because it ...".
NEEDS_UNKNOWN = "needs a value that is unknown"
ONLY_TRIES = "only tries the model out"
REFUSED = "writes files, or may not read one"
STARTS_A_PROGRAM = "starts a program"
UNREACHED = "may never be reached"
WRITES = "writes files"


@dataclass(eq=False)
class Skip:
    filename: str
    line: int
    reason: str
    cause: "Skip | None" = None  # the earlier skip that this one follows from
    statement: ast.AST | None = None
    makes_module: bool = False
    in_main: bool = False  # it is under `__main__`, or in a function that was entered
    is_argument: bool = False  # no line was left out: an argument of the script's, or a download, is lacking

    @property
    def where(self) -> str:
        return f"line {self.line} of {os.path.basename(self.filename)}"

    def __str__(self) -> str:
        if self.is_argument:
            return f"{self.where} {self.reason}"
        return f"{self.where} was not run, because it {self.reason}"

    def chain(self) -> list["Skip"]:
        """This skip, its cause, and so on."""
        chain = [self]
        while chain[-1].cause:
            chain.append(chain[-1].cause)
        return chain

    def explained(self) -> str:
        """This skip and the first that it follows from, each with its source line."""
        ends = dict.fromkeys((self, self.chain()[-1]))
        return "\n".join(f"  {x}\n    | {linecache.getline(x.filename, x.line).strip()}" for x in ends)
