"""The real 135M model, embedded and behind llama-server."""

import contextlib
import os
import socket
import subprocess
import threading
from pathlib import Path

from sergent.models import ModelError
from sergent.models.names import client_for
from tests.needs import missing

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


def embedded():
    model = client_for(f"local/{SMALLEST}")
    try:
        model.download()
    except ModelError as error:
        missing(error.message)
    return model


@contextlib.contextmanager
def llama_server():
    """The base URL of a running llama-server."""
    folder = Path(os.environ.get("SERGENT_TEST_LLAMA", ""))
    program, weights = folder / "bin" / "llama-server", folder / "model.gguf"
    if not (program.exists() and weights.exists()):
        missing("llama-server is not installed: see .ci/install-llama-server")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t 1 -np 1 -c 2048 --temp 0 --no-warmup".split()
    log = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([program, "-m", weights, *options], **log) as process:
        try:
            assert any(b"server is listening" in line for line in process.stdout)
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
