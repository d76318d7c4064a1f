"""Chromium's DevTools protocol, over its pipes."""

import itertools
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO, Any

Message = dict[str, Any]


class DevTools:
    """on_event runs in the reader's thread, so it must not wait for a reply."""

    def __init__(self, calls: IO[bytes], replies: IO[bytes], on_event: Callable[[str, Message], None]) -> None:
        self._calls = calls
        self._replies = replies
        self._on_event = on_event
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._waiting: dict[int, Future[Message]] = {}
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, session: str | None, method: str, **params: object) -> Future[Message]:
        """The result is empty if the call fails, as it does for a page that has just been closed."""
        reply: Future[Message] = Future()
        with self._lock:
            if self._calls.closed:
                reply.set_result({})
                return reply
            number = next(self._ids)
            self._waiting[number] = reply
            call = {"id": number, "method": method, "params": params} | ({"sessionId": session} if session else {})
            self._calls.write(json.dumps(call).encode() + b"\0")
        return reply

    def _read(self) -> None:
        rest = b""
        while data := self._replies.read(1 << 16):
            *messages, rest = (rest + data).split(b"\0")
            for message in map(json.loads, messages):
                if "id" in message:
                    self._waiting.pop(message["id"]).set_result(message.get("result", {}))
                else:
                    self._on_event(message["method"], message.get("params", {}))
        with self._lock:
            self._calls.close()
            self._replies.close()
        for reply in self._waiting.values():
            reply.set_result({})
