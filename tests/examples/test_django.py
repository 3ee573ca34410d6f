"""The Django code of docs/frameworks.md, in a subprocess, since its settings are global."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.examples.page import block


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db.sqlite3")}
    url = sa.make_url(request.getfixturevalue("postgres").new_database())
    place = {"HOST": url.query["host"], "PORT": url.query["port"], "USER": url.username}
    return {"ENGINE": "django.db.backends.postgresql", "NAME": url.database, **place}


@pytest.mark.slow
def test_the_manuals_code_works_in_a_real_project(database, tmp_path):
    (tmp_path / "billing").mkdir()
    (tmp_path / "billing/__init__.py").touch()
    for name in ("billing/models.py", "billing/assistant.py", "billing/writes.py"):
        (tmp_path / name).write_text(block(f"# {name}"), encoding="utf-8")
    shutil.copy(Path(__file__).with_name("django_project.py"), tmp_path)
    command = [sys.executable, "django_project.py", json.dumps(database)]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
