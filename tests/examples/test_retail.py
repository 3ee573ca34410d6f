import json
import subprocess
import sys

from tests.needs import ROOT, shared_data


def retail(*arguments):
    command = [sys.executable, "-m", "examples.retail", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_every_task_gives_the_expected_status_and_rows():
    data = shared_data("tau-retail")
    tasks = json.loads((data / "tasks.json").read_bytes())
    printed = [json.loads(line) for line in retail(data, data / "tasks.json").stdout.splitlines()]
    assert len(printed) == len(tasks) == 106
    for line, task in zip(printed, tasks, strict=True):
        expected = task["expected"]
        assert line == {
            "id": task["id"],
            "status": expected["status"],
            "changed": expected["changed"],
        }


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "tasks.json").write_text("[{")
    ended = retail(tmp_path, tmp_path / "tasks.json")
    assert ended.returncode == 2
    assert "tasks.json is not JSON" in ended.stderr
    assert "Traceback" not in ended.stderr
