import sys
import textwrap

import pytest

from tests.loading.describing import HEAD


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(**files):
        for name, parts in files.items():
            path = tmp_path / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(HEAD + "\n".join(map(textwrap.dedent, [parts] if isinstance(parts, str) else parts)))

    return write
