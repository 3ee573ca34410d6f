import socket

import pytest

from sergent.testing import ScriptedModel
from sergent_harness.demo.web import serve
from sergent_harness.errors import InputError


def test_a_taken_port_and_a_foreign_file_are_explained(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Not a database. " * 100)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        serve(ScriptedModel(), database=notes, port=taken.getsockname()[1])
    for database in (notes, tmp_path, tmp_path / "no folder" / "board.db"):
        with pytest.raises(InputError, match="--database"):
            serve(ScriptedModel(), database=database, port=0)
    assert notes.read_text() == "Not a database. " * 100
