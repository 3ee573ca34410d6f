import pytest
from typer.testing import CliRunner

from sergent_harness import RecordFile
from sergent_harness.cli import app
from tests.harness.app import every_ending
from tests.harness.scene_files import Editor
from tests.needs import shared_data


@pytest.fixture
def sergent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that what the command adds is undone

    def invoke(*arguments, code=0, **options):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
        assert done.exit_code == code, done.output
        return done

    return invoke


@pytest.fixture
def edit(tmp_path):
    return Editor(tmp_path / "scene.json")


@pytest.fixture(scope="session")
def endings(tmp_path_factory):
    """A fully captured file, and the results of its Runs."""
    with RecordFile(tmp_path_factory.mktemp("endings"), capture="full") as records:
        results = every_ending(records)
    assert not any(result.observer_errors for result in results)
    return records.path, results


@pytest.fixture
def reference():
    return next(shared_data("records").glob("*.jsonl"))
