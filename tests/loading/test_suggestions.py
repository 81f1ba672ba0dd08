"""Following the first suggestion leads to a text."""

import pytest

from tests.loading.awkward_files import FILES, steps_to_describe
from tests.loading.describing import describe


@pytest.mark.parametrize("name", FILES)
def test_two_steps_are_enough(project, tmp_path, name):
    (tmp_path / f"{name}.py").write_text(FILES[name])
    assert steps_to_describe(name) in (0, 1, 2)


def test_a_suggestion_shows_the_signature(project, tmp_path):
    (tmp_path / "a.py").write_text(FILES["two_numbers"])
    (tmp_path / "b.py").write_text(FILES["critic"])
    for source in "a.py", "a.py:Net":
        message = describe(source, status=2).stderr
        assert "'a.py:Net(in_dim=..., hidden=...)'" in message
        assert "Net(in_dim: int, hidden: int)" in message
    assert "put a value in place of each ..." in describe("a.py:Net(in_dim=..., hidden=2)", status=2).stderr
    assert "forward(state, action)" in describe("b.py", "--input", "11", status=2).stderr
