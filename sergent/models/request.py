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
    """A picture to send to the model. A record keeps its size, and never its bytes.

    Attributes:
        media_type: Its MIME type, such as `image/png`.
        data: The bytes of the image file.

    Raises:
        ValueError: `media_type` is not that of an image.
        TypeError: `data` is not `bytes`.
    """

    media_type: str = attrs.field(validator=validators.matches_re(r"image/[\w.+-]+"))
    data: bytes = attrs.field(repr=False, validator=validators.instance_of(bytes))


def _images(given: Iterable[Image]) -> tuple[Image, ...]:
    return tuple(given)


@attrs.frozen
class Message:
    """One message of a conversation, as in `Message("user", "Hi")`.

    Attributes:
        role: Who it is from: `system`, `user` or `assistant`.
        content: Its text.
        images: Pictures that go with the text.

    Raises:
        ValueError: `role` is none of the three.
        TypeError: `content` is not a string, or an image is not an `Image`.
    """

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
    """Settings for the model calls of one phase of a Run: its Intent, or its plan.

    Attributes:
        max_output_tokens: The most tokens that a reply may have, thinking included.
        timeout_seconds: The time limit of one attempt, from the request to the end of the reply.
        thinking_effort: The provider's own word for how much to think, such as `low`. `None` sends
            nothing.
        extra: The provider's own parameters, such as `temperature`, which are sent as given.

    Raises:
        ValueError: `max_output_tokens` or `timeout_seconds` is not above zero.
    """

    max_output_tokens: int = attrs.field(default=4096, validator=validators.gt(0))
    timeout_seconds: float = attrs.field(default=60, validator=validators.gt(0))
    thinking_effort: str | None = None
    extra: Mapping[str, Any] = attrs.field(default=pmap(), converter=_frozen_json)


DEFAULT_SETTINGS = ModelSettings()


@attrs.frozen(kw_only=True)
class ModelRequest:
    """What a model client is given: a request for one JSON object. It is deeply immutable.

    Attributes:
        messages: The prompt.
        schema_name: A name for the reply's schema.
        schema_json: The JSON Schema that the reply must fit, as text.
        settings: The token limit, the time limit and the provider's own parameters.
        stable_messages: How many leading messages are the same in every Run, and so are worth
            putting in the provider's prompt cache.
        continues: Whether a later request may repeat all these messages, so that all are worth
            caching.
        max_reply_bytes: A client stops reading, with `limit_exceeded`, once the reply is longer
            than this.
        cache_scope: Requests that differ in this never share a cached reply. It is never sent.
        ambient_keys: If false, a client that was given no key must not take one from the
            environment. It is never sent.
    """

    messages: tuple[Message, ...]
    schema_name: str
    schema_json: str
    settings: ModelSettings = DEFAULT_SETTINGS
    stable_messages: int = 0
    continues: bool = False
    max_reply_bytes: int = 1 << 20
    cache_scope: str = ""
    ambient_keys: bool = True

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the reply, a new copy each time."""
        schema: dict[str, Any] = json.loads(self.schema_json)
        return schema
