import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--add-golden", action="store_true", help="write the golden texts that do not exist yet")


@pytest.fixture(autouse=True)
def _seeded_and_single_threaded():
    torch.manual_seed(0)
    torch.set_num_threads(1)
