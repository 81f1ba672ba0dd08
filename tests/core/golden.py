"""The frozen texts of format 1. Each starts with `# name hash`; none may ever change."""

import re
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "golden" / "format1"
TEXTS = FOLDER / "texts.txt"


def golden_entries():
    return re.findall(r"^# (\S+) (\w{56})\n([^#]*)", TEXTS.read_text("utf-8"), re.MULTILINE)


def golden_texts():
    return {name: text for name, _, text in golden_entries()}
