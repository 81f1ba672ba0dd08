"""Random formulas and conditions in texts with named sizes. Every outcome must be a result or an ArcTextError."""

import re

import arctext
from tests.core.fuzz import check_builds_and_runs, outcomes_of
from tests.core.golden import golden_texts

ATOMS = "H W L M B h H2 0 1 2 3 4 7 32 1024 99999999999 12345701".split()
SIGNS = "+ - * // % ** / , ( ) >= <= == != > < . __".split()
RELATIONS = ">= <= == != > <".split()


def formula(rng, names, depth=3):
    if not depth or rng.random() < 0.3:
        return rng.choice([*names, *names, *"12347", rng.choice(ATOMS)])
    sign = rng.choice(["+", "-", "*", "//", "//", "%", rng.choice(SIGNS)])
    return f"({formula(rng, names, depth - 1)}{sign}{formula(rng, names, depth - 1)})"


def changed(text, rng):
    names = sorted(set(re.findall(r"\b[HWLM]\b", text)))
    name, kind = rng.choice(names), rng.randrange(4)
    if kind == 0:
        return text.replace("holds:", f"holds:{formula(rng, names)}{rng.choice(RELATIONS)}{formula(rng, names, 1)},")
    if kind == 1:  # everywhere but in the inputs, so that the sizes may still agree
        first, _, rest = text.partition("\n")
        zero = f"{(term := formula(rng, names))}-{term}"
        return first + "\n" + re.sub(rf"\b{name}\b", f"({name}+{zero})", rest)
    if kind == 2:
        start, stop = rng.choice([match.span() for match in re.finditer(r"\b([HWLM]|\d+)\b", text)])
        return text[:start] + formula(rng, names) + text[stop:]
    at = rng.choice([match.start() for match in re.finditer(r"[HWLM()%=/]", text)])
    return text[:at] + rng.choice([*ATOMS, *SIGNS, "", " "]) + text[at + rng.randrange(2) :]


def fuzz_formulas(count, rng):
    """A text that is accepted must run, with the shapes that it states, at sizes for which it says it holds."""
    seeds = [text for text in golden_texts().values() if "holds:" in text]

    def check(arch):
        assert arctext.parse(arch.text) == arch, "the text is not canonical"
        sizes = arch.sizes_near({name: rng.randint(1, 40) for name in arch.sizes})
        return check_builds_and_runs(arctext.resize(arch, sizes) if sizes else arch)

    return outcomes_of((changed(rng.choice(seeds), rng) for _ in range(count)), check)
