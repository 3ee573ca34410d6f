"""The embedded model. It runs in this process, constrained to the schema, with no key or server."""

import importlib
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import anyio.to_thread
from pyrsistent import thaw

from sergent.models.adapter import Adapter, PreparedCall
from sergent.models.client import ModelError
from sergent.models.failures import failure, truncated
from sergent.models.partial_reply import PartialReply
from sergent.models.request import ModelRequest
from sergent.models.retry import RetryPolicy

T = TypeVar("T")

_FILES = ["*.json", "*.jinja", "*.txt", "*.safetensors"]


class LocalModel(Adapter):
    """A client that runs a Hugging Face chat model in this process. It needs `sergent[local]`.

    The name `local/<model>` gives one too. The first call downloads and loads the model. Calls run
    one at a time, and sampling is greedy unless the settings' `extra` has a temperature.

    Args:
        model: The name on Hugging Face of a model with safetensors weights, or a folder that holds
            one.

    Raises:
        ValueError: `model` is empty.
    """

    _provider = "local"
    _sdk_package = "mistralrs"

    def __init__(self, model: str | os.PathLike[str]) -> None:
        super().__init__(os.fspath(model), RetryPolicy(attempts=1), max_concurrent_calls=1)
        self._runner: Any = None
        self._loading = threading.Lock()

    def is_downloaded(self) -> bool:
        """Check for the model's files, without using the network.

        Returns:
            Whether every file is on this machine.
        """
        return self._on_disk() is not None

    def download_size(self) -> int:
        """Ask Hugging Face how much is left to download. It blocks.

        Returns:
            The number of bytes that `download` would fetch.

        Raises:
            ModelError: The model is unknown, Hugging Face cannot be reached, or the `local` extra
                is not installed.
        """
        if self.is_downloaded():
            return 0
        with _from_the_extra("huggingface_hub.utils").disable_progress_bars():
            files = self._fetch(dry_run=True)
        return sum(file.file_size or 0 for file in files if file.will_download)

    def download(self) -> Path:
        """Fetch the files that are missing, with progress bars on stderr. It blocks.

        Returns:
            The folder that holds the model.

        Raises:
            ModelError: The download failed, or the files are not a whole model.
        """
        folder = self._on_disk() or Path(self._fetch())
        if not _is_complete(folder):
            raise self._not_a_model()
        return folder

    def _folder(self) -> Path | None:
        """The folder that the name stands for, or `None` for a name on the hub."""
        path = Path(os.path.expanduser(self._model))
        is_path = path.is_absolute() or self._model.startswith((".", "~")) or os.path.isdir(path)
        return path if is_path else None

    def _on_disk(self) -> Path | None:
        folder = self._folder()
        if folder is None:
            try:
                folder = Path(self._fetch(local_files_only=True))
            except ModelError:
                return None
        return folder if _is_complete(folder) else None

    def _fetch(self, **options: bool) -> Any:
        if self._folder() is not None:
            raise self._not_a_model()
        hub = _from_the_extra("huggingface_hub")
        try:
            return hub.snapshot_download(self._model, allow_patterns=_FILES, **options)
        except Exception as error:  # the hub lets through whatever its transport or the disk raises
            unknown = (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError)
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                "model_not_found" if isinstance(error, unknown) else "provider_unavailable",
                f"{self._model} could not be downloaded from Hugging Face ({cause}). Check the "
                "name, the network and the free disk space, or use a folder that holds the "
                "model: local/<folder>.",
            ) from error

    def _not_a_model(self) -> ModelError:
        return ModelError(
            "model_not_found",
            f"{self._model} does not hold a whole model. It needs config.json, tokenizer.json "
            "and safetensors weights. For a GGUF file, use llama-server or Ollama.",
        )

    def load(self) -> None:
        """Download and load the model, so that the first call need not. It blocks.

        Raises:
            ModelError: The model could not be downloaded or loaded.
        """
        with self._loading:
            if self._runner is not None:
                return
            os.environ.setdefault("RUST_LOG", "error")  # read on import; it is chatty otherwise
            mistralrs = _from_the_extra("mistralrs")
            folder = self.download()
            with _engine_errors(f"{self._model} could not be loaded"):
                which = mistralrs.Which.Plain(model_id=str(folder))
                self._runner = mistralrs.Runner(which=which, token_source="none")

    async def _prepare(self, request: ModelRequest) -> PreparedCall:
        if any(message.images for message in request.messages):
            raise ModelError(
                "provider_error", f"{self.name} reads text only. Use another provider for images."
            )
        if self._runner is None:
            await _in_thread(self.load)
        return PreparedCall(
            attempt=self._generate, cost=lambda _: Decimal(0), sdk_version=version("mistralrs")
        )

    async def _generate(self, reply: PartialReply) -> None:
        finish = None
        with _engine_errors("the embedded engine refused the request"):
            chunks = await _in_thread(partial(self._start, reply.request))
            try:
                while chunk := await _in_thread(partial(next, chunks, None)):
                    choice = chunk.choices[0]
                    reply.add_reasoning(choice.delta.reasoning_content)
                    reply.add(choice.delta.content)
                    finish = choice.finish_reason
                    if usage := chunk.usage:
                        reply.set_tokens(input=usage.prompt_tokens, output=usage.completion_tokens)
            finally:
                del chunks  # generation stops when its stream is dropped; a traceback would keep it
        if finish == "length":
            raise truncated(reply.request)
        if finish != "stop":
            raise failure("provider_error", f"it ended with {finish!r}")

    def _start(self, request: ModelRequest) -> Any:
        settings = request.settings
        options = {
            "model": "default",
            "messages": [{"role": m.role, "content": m.content} for m in request.messages],
            "grammar": request.schema_json,
            "grammar_type": "json_schema",
            "max_tokens": settings.max_output_tokens,
            "reasoning_effort": settings.thinking_effort,
            "temperature": 0,
            **thaw(settings.extra),
            "stream": True,
        }
        chat = _from_the_extra("mistralrs").ChatCompletionRequest(**options)
        return self._runner.send_chat_completion_request(chat)


def _is_complete(folder: Path) -> bool:
    """An interrupted download leaves a folder with only some of the files."""
    try:
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        weights = set(index["weight_map"].values())
    except (OSError, ValueError, KeyError):
        weights = {"model.safetensors"}
    return all(os.path.isfile(folder / f) for f in ("config.json", "tokenizer.json", *weights))


def _from_the_extra(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ModelError(
            "provider_unavailable",
            f"The embedded model needs {package.partition('.')[0]}. "
            "Install Sergent with its `local` extra: sergent[local].",
        ) from error


@contextmanager
def _engine_errors(what_happened: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except BaseException as error:
        # A Rust panic arrives as a BaseException of a class that cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        kind = "limit_exceeded" if "sequence length" in str(error) else "provider_error"
        raise failure(kind, f"{what_happened}: {error}") from error


async def _in_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
