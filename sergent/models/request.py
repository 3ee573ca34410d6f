"""What is sent to a model."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import attrs
from attrs import validators
from pyrsistent import freeze, pmap

Role = Literal["system", "user", "assistant"]


@attrs.frozen(kw_only=True)
class Image:
    """A picture for the model. A record counts its bytes and never holds them."""

    media_type: str = attrs.field(validator=validators.matches_re(r"image/[\w.+-]+"))
    data: bytes = attrs.field(repr=False, validator=validators.instance_of(bytes))


def _images(given: Iterable[Image]) -> tuple[Image, ...]:
    return tuple(given)


@attrs.frozen
class Message:
    """One turn of a conversation."""

    role: Role = attrs.field()
    content: str = attrs.field()
    images: tuple[Image, ...] = attrs.field(default=(), converter=_images, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.role not in ("system", "user", "assistant"):
            raise ValueError(f"A Message's role is one of {get_args(Role)}, not {self.role!r}.")
        if not isinstance(self.content, str):
            raise TypeError(f"A Message's content is a str, not {type(self.content).__name__}.")
        for image in self.images:
            if not isinstance(image, Image):
                raise TypeError("Give each image as sg.Image(media_type=..., data=...).")


def checked_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    listed = tuple(messages)
    if not all(isinstance(message, Message) for message in listed):
        raise TypeError('messages= is a list of sg.Message, such as sg.Message("user", "Hi").')
    return listed


def _frozen_json(value: Mapping[str, Any]) -> Mapping[str, Any]:
    frozen: Mapping[str, Any] = freeze(dict(value))
    return frozen


@attrs.frozen(kw_only=True)
class ModelSettings:
    """Settings for one phase of a Run. What is left at `None` is not sent.

    `extra` holds a vendor's own parameters, such as `temperature`, and is sent as given.
    """

    max_output_tokens: int = attrs.field(default=4096, validator=validators.gt(0))
    timeout_seconds: float = attrs.field(default=60, validator=validators.gt(0))
    thinking_effort: str | None = None
    extra: Mapping[str, Any] = attrs.field(default=pmap(), converter=_frozen_json)


DEFAULT_SETTINGS = ModelSettings()


@attrs.frozen(kw_only=True)
class ModelRequest:
    """One call for one JSON object. It is deeply immutable."""

    messages: tuple[Message, ...]
    schema_name: str
    schema_json: str
    settings: ModelSettings = DEFAULT_SETTINGS
    stable_messages: int = 0
    """How many leading messages are the same in every Run, and so worth caching."""
    continues: bool = False
    """Whether a later request may repeat all these messages, so that all are worth caching."""
    max_reply_bytes: int = 1 << 20
    """A client stops reading, with `limit_exceeded`, once the reply is longer than this."""
    cache_scope: str = ""
    """Never sent. Requests that differ in it never share a cached reply."""
    ambient_keys: bool = True
    """Never sent. If false, a client given no key must not take one from the environment."""

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the reply, a new copy each time."""
        schema: dict[str, Any] = json.loads(self.schema_json)
        return schema
