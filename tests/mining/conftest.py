import pytest
from threadpoolctl import threadpool_limits

from arctext.mining import Corpus


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ARCTEXT_CORPUS", raising=False)


@pytest.fixture(autouse=True, scope="package")
def _one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture
def corpus(tmp_path):
    """The one that the commands use by default."""
    with Corpus(tmp_path / "corpus.db") as opened:
        yield opened
