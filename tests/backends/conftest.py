import tempfile

import pytest


@pytest.fixture
def temp_folder(tmp_path, monkeypatch):
    """An empty folder that stands for the system's temporary one."""
    folder = tmp_path / "temp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
