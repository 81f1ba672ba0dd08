import numpy as np
import pytest
from PIL import Image

from arctext.fgatr import presets

# A class is a colour. One name would be a formula in a spreadsheet, and markup for rich and matplotlib.
CLASSES = {"=$^[red]^$": (200, 40, 40), "blue": (40, 40, 200), "green": (40, 200, 40)}
TINY_SEARCH = presets.Search(
    size=16, batch=11, channels=2, network_size=16, network_channels=8, max_parameters=4000,
    blocks=(1, 1, 1), weight_epochs=1, joint_epochs=1, heating_epochs=1, epsilon=0.5, trial_epochs=1,
)  # fmt: skip


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    root, noise = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for name, colour in CLASSES.items():
        (root / name).mkdir()
        for number in range(10):
            pixels = colour + noise.integers(-40, 40, (20, 18 + number, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")
    return root
