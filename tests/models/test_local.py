"""The embedded model's files and failures. None of these loads real weights."""

import json
import os
import subprocess
import sys

import pytest

from sergent.models import LocalModel, ModelError
from sergent.models.names import client_for
from sergent.models.request import Image, Message
from tests.models.calls import error_of, request
from tests.models.loopback import serving
from tests.models.wires import CHAT


def fill(folder, *names):
    for name in names:
        (folder / name).write_text("{}")


def test_a_folder_counts_as_downloaded_only_when_it_is_whole(tmp_path):
    model = client_for(f"local/{tmp_path}")
    fill(tmp_path, "config.json", "tokenizer.json", "one.safetensors")
    shards = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(shards))
    assert not model.is_downloaded()
    with pytest.raises(ModelError, match="does not hold a whole model"):
        model.download()
    fill(tmp_path, "two.safetensors")
    assert (model.is_downloaded(), model.download_size(), model.download()) == (True, 0, tmp_path)


def test_a_folder_that_is_not_there(tmp_path):
    error = error_of(LocalModel(tmp_path / "nothing"))
    assert (error.kind, error.reply.cost) == ("model_not_found", 0)


def test_files_that_are_no_model(tmp_path):
    fill(tmp_path, "config.json", "tokenizer.json", "model.safetensors")
    error = error_of(LocalModel(tmp_path))
    assert error.kind == "provider_error"
    assert "could not be loaded" in error.message


def test_without_the_extra_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    assert "sergent[local]" in error_of(LocalModel(tmp_path)).message


def test_images_are_refused_and_not_dropped(tmp_path):
    shown = Message("user", "?", images=[Image(media_type="image/png", data=b"PNG")])
    assert "text only" in error_of(LocalModel(tmp_path), request(messages=(shown,))).message


DOWNLOADER = """
from sergent.models import LocalModel, ModelError
model = LocalModel("some/model")
print(model.is_downloaded())
for step in (model.download_size, model.download):
    try:
        step()
    except ModelError as error:
        print(error.kind, error)
"""


@pytest.mark.slow
def test_a_failed_download_is_one_clear_error(tmp_path):
    with serving(CHAT) as no_hub:
        environment = os.environ | {"HF_ENDPOINT": no_hub.url, "HF_HUB_CACHE": str(tmp_path)}
        printed = subprocess.check_output([sys.executable, "-c", DOWNLOADER], env=environment)
    downloaded, *errors = printed.decode().splitlines()
    assert (downloaded, len(errors)) == ("False", 2)
    for error in errors:
        assert error.startswith("provider_unavailable some/model could not be downloaded")
        assert "local/<folder>" in error
