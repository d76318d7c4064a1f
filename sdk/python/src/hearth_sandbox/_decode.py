"""Turns what the server sends into the SDK's values."""

import base64
import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from types import UnionType
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

from . import errors

T = TypeVar("T")

_BY_STATUS = {
    400: errors.InvalidRequestError,
    401: errors.AuthenticationError,
    403: errors.AuthenticationError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.InvalidRequestError,
    429: errors.LimitError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.UnavailableError,
}
# An error that ends a stream has no status.
_BY_CODE = {
    "unauthorized": errors.AuthenticationError,
    "sandbox_not_found": errors.NotFoundError,
    "sandbox_not_running": errors.ConflictError,
    "interrupted": errors.ConflictError,
    "guest_unreachable": errors.UnavailableError,
    "unavailable": errors.UnavailableError,
}


def decode(kind: type[T], value: Any) -> T:
    """Builds a data class from JSON. It ignores the fields of a newer server."""
    return cast(T, _decoder(cast(Any, kind))(value))


@functools.cache
def _decoder(kind: Any) -> Any:
    """Returns a function, or None for a type that JSON has as it is."""
    if get_origin(kind) is UnionType:
        return _decoder(get_args(kind)[0])
    if get_origin(kind) is list:
        item = _decoder(get_args(kind)[0])
        return item and (lambda values: [item(value) for value in values])
    if get_origin(kind) is dict:
        item = _decoder(get_args(kind)[1])
        return item and (lambda values: {key: item(value) for key, value in values.items()})
    if not dataclasses.is_dataclass(kind):
        return {datetime: datetime.fromisoformat, bytes: base64.b64decode}.get(kind)
    fields = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}

    def build(data: dict[str, Any]) -> Any:
        present = ((name, value) for name, value in data.items() if name in fields and value is not None)
        return cast(Any, kind)(**{name: fields[name](value) if fields[name] else value for name, value in present})

    return build


def api_error(error: Mapping[str, str], status: int = 0) -> errors.APIError:
    kind = _BY_STATUS.get(status) or _BY_CODE.get(error["code"], errors.APIError)
    return kind(error["message"], error["code"], status, error.get("build", ""))


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> errors.APIError:
    try:
        error = api_error(json.loads(body)["error"], status)
    except (ValueError, KeyError, TypeError):  # a proxy's own page
        message = f"the server answered {status}: {body[:200].decode(errors='replace')}"
        error = api_error({"code": "http", "message": message}, status)
    error.request_id = headers.get("X-Request-Id", "")
    seconds = headers.get("Retry-After", "")
    error.retry_after = float(seconds) if seconds.isdecimal() else 0.0
    return error


class ServerEvent(NamedTuple):
    id: str
    name: str
    data: Any


ACCEPT_BINARY = "application/vnd.hearth.binary-events, text/event-stream"


class EventParser:
    """Reads Hearth's Server-Sent Events, and its binary ones, whose data is bytes. It raises an error event."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        text = self._rest + chunk
        start = 0
        while (blank := text.find(b"\n\n", start)) >= 0:
            lines = text[start:blank].split(b"\n")
            fields = {name: value for name, _, value in (line.partition(b": ") for line in lines)}
            end = blank + 2 + int(fields.get(b"length", 0))
            if end > len(text):
                break
            start = end
            if b"event" in fields:
                yield _event(fields, text[blank + 2 : end])
        self._rest = text[start:]


def _event(fields: dict[bytes, bytes], raw: bytes) -> ServerEvent:
    data = raw if b"length" in fields else json.loads(fields[b"data"])
    event = ServerEvent(fields.get(b"id", b"").decode(), fields[b"event"].decode(), data)
    if event.name == "error":
        raise api_error(event.data)
    return event
