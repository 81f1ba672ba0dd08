"""One process of a tiny distributed search and training. Writes what it decided to FOLDER/rankN.json."""

import json
import os
import sys
from pathlib import Path

from arctext.cli import main
from arctext.fgatr import presets, search
from tests.fgatr.conftest import TINY_SEARCH

data, network, folder = sys.argv[1:]
presets.SEARCHES["smoke"] = TINY_SEARCH
seen = []


class Watched(search.Bilevel):
    def correct(self, images, labels):
        total = sum(float(weight.abs().sum()) for weight in self.weights)
        seen.append(
            {
                "alive": self.alive.tolist(),
                "alpha": self.alpha.tolist(),
                "weights": total,
                "images": float(images.sum()),
            }
        )
        return super().correct(images, labels)


search.Bilevel = Watched
main(["fgatr", "search", data, "--preset", "smoke", "-o", f"{folder}/run"], standalone_mode=False)
main(["fgatr", "train", network, data, "--preset", "smoke", "-o", f"{folder}/model"], standalone_mode=False)
Path(folder, f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
