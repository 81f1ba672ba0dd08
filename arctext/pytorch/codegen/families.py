"""Gathers the blocks whose statements are nearly the same, so that one class can serve them.

The class's statements are a supersequence of each block's, so its switches select exactly that block's own.
"""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from arctext.pytorch.codegen.drafts import Draft, Form, Statement

_SHARED = 0.6  # of its statements, a block must have so many in common with a class to join it
_MOST_SWITCHES = 6
_LONGEST_MERGED = 400  # statements
_FAMILIES_TRIED = 8

Variant = list[Draft]  # blocks whose statements differ in their numbers alone
Row = list[Statement | None]  # one statement of a class, as each block has or lacks it


class _Merged(NamedTuple):
    """A statement of the class."""

    form: Form
    positions: dict[int, int]  # by the number of each variant that has it, its position there


@dataclass
class Family:
    """Blocks that share a class."""

    statements: list[_Merged]
    variants: list[Variant]

    @classmethod
    def of(cls, variant: Variant) -> "Family":
        statements = [_Merged(form, {0: position}) for position, form in enumerate(variant[0].forms())]
        return cls(statements, [variant])

    def admit(self, variant: Variant) -> bool:
        """Adds one more variant, unless it shares too little or the class would need too many switches."""
        forms, number = variant[0].forms(), len(self.variants)
        if max(len(self.statements), len(forms)) > _LONGEST_MERGED:
            return False
        merged = self._merged_with(forms, number)
        shared = len(self.statements) + len(forms) - len(merged)
        switches = len({tuple(statement.positions) for statement in merged}) - 1
        if shared < _SHARED * len(forms) or switches > _MOST_SWITCHES:
            return False
        self.statements = merged
        self.variants.append(variant)
        return True

    def _merged_with(self, forms: tuple[Form, ...], number: int) -> list[_Merged]:
        matcher = SequenceMatcher(None, [statement.form for statement in self.statements], forms, autojunk=False)
        merged = []
        for tag, our_start, our_stop, their_start, their_stop in matcher.get_opcodes():
            ours, theirs = self.statements[our_start:our_stop], range(their_start, their_stop)
            if tag == "equal":
                merged += [_Merged(form, positions | {number: at}) for (form, positions), at in zip(ours, theirs)]
            else:
                merged += ours + [_Merged(forms[at], {number: at}) for at in theirs]
        return merged

    def drafts(self) -> list[Draft]:
        return [draft for variant in self.variants for draft in variant]

    def rows(self) -> list[Row]:
        """Each row is in the order of `drafts`."""
        rows = []
        for statement in self.statements:
            row: Row = []
            for number, variant in enumerate(self.variants):
                if number in statement.positions:
                    row += [draft.statements[statement.positions[number]] for draft in variant]
                else:
                    row += [None] * len(variant)
            rows.append(row)
        return rows


def families_of(drafts: list[Draft]) -> list[Family]:
    """The commonest variant founds a family. Each other joins the first that admits it, or founds its own."""
    variants: dict[tuple[Form, ...], Variant] = {}
    for draft in drafts:
        variants.setdefault(draft.forms(), []).append(draft)
    families: list[Family] = []
    for variant in sorted(variants.values(), key=len, reverse=True):
        for family in families[:_FAMILIES_TRIED]:
            if family.admit(variant):
                break
        else:
            families.append(Family.of(variant))
    return families
