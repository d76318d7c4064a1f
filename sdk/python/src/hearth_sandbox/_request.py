"""A request, and the rules for sending it again."""

import base64
import json
import os
import random
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import IO, Any
from urllib.parse import quote, urlencode

from .errors import APIError, HearthError, TransportError

Content = bytes | str | IO[bytes] | Iterator[bytes]

CHUNK_SIZE = 1 << 20
MAX_DELAY = 30.0


def segment(value: str | int) -> str:
    return quote(str(value), safe="")


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def _query_pairs(query: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in query.items():
        if isinstance(value, Mapping):
            yield from ((name, f"{key}={item}") for key, item in value.items())
        elif isinstance(value, list):
            yield from ((name, item) for item in value)
        elif value is not None:
            yield name, _text(value) if isinstance(value, datetime) else value


_encode = json.JSONEncoder(default=_text, ensure_ascii=False, separators=(",", ":")).encode


class Request:
    def __init__(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str | None] | None = None,
        json: Mapping[str, Any] | None = None,
        content: Content | None = None,
    ) -> None:
        self.method = method
        self.target = f"{path}?{urlencode(list(_query_pairs(query)))}" if query else path
        self.headers = {name: value for name, value in (headers or {}).items() if value is not None}
        self.json = json or {}
        self.has_callers_key = "Idempotency-Key" in self.headers
        self.is_cancelled = False
        self.body = content.encode() if isinstance(content, str) else content
        if json is not None:
            self.body = _encode({name.removesuffix("_"): value for name, value in json.items()}).encode()
            self.headers["Content-Type"] = "application/json"
        # The server takes no key with a command, since a retry would run it again.
        if headers and "Idempotency-Key" in headers and not (json and json.get("command")):
            self.headers.setdefault("Idempotency-Key", os.urandom(16).hex())

    def may_repeat(self, error: HearthError) -> bool:
        """Reports whether another attempt might succeed, and cannot do anything twice."""
        if isinstance(error, TransportError) and not error.sent:
            return True
        if not isinstance(self.body, bytes | None):  # some of the file has been read
            return False
        if isinstance(error, APIError) and error.status == 429:
            return "/input" not in self.target  # a command that is slow to read has had a part of it
        return (self.method != "POST" or "Idempotency-Key" in self.headers) and is_transient(error)


def is_transient(error: HearthError) -> bool:
    if not isinstance(error, APIError):
        return isinstance(error, TransportError)
    from_proxy = error.code == "http" and error.status in (502, 503, 504)
    return from_proxy or error.code in ("unavailable", "no_capacity", "interrupted")


def delay(error: HearthError, failures: int) -> float:
    """Returns the seconds to wait after that many earlier failures."""
    asked = error.retry_after if isinstance(error, APIError) else 0.0
    backoff = 0.1 * 2.0 ** min(failures, 6)
    return min(max(asked, backoff) * random.uniform(1, 1.25), MAX_DELAY)
