"""Keeps the browser and the screen of a sandbox, and answers the API node's calls about them.

A call is a line of JSON, and so is its reply, which a picture may follow. HTTP cannot be made to look like that,
so neither a page nor a visitor to a public port can call.
"""

import ctypes
import json
import os
import socketserver
import sys
import threading
from typing import Any

from chromium import Browser
from screen import Screen

PORT = 49223
MAX_CALL = 4 << 20
IN_MODIFY = 2


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", PORT), Handler)
        self.screen = Screen() if os.environ.get("DISPLAY") else None
        self.browser = Browser(headless=self.screen is None)

    def answer(self, call: dict[str, Any]) -> tuple[dict[str, object], bytes]:
        if call["op"] == "browser":
            return {"path": self.browser.path()}, b""
        if self.screen is None:
            return {"headless": True}, b""
        if call["op"] == "screenshot":
            return {}, self.screen.picture()
        self.screen.act(call["actions"])
        return {}, b""


class Handler(socketserver.StreamRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            reply, picture = self.server.answer(json.loads(self.rfile.readline(MAX_CALL)))
        except ValueError as error:
            reply, picture = {"refusal": str(error)}, b""
        except Exception as error:
            reply, picture = {"failure": repr(error)}, b""
        self.wfile.write(json.dumps(reply).encode() + b"\n" + picture)


def follow_clones(browser: Browser) -> None:
    """Hearth writes the hostname's file as soon as it has restored a sandbox."""
    libc = ctypes.CDLL(None)
    events = libc.inotify_init1(os.O_CLOEXEC)
    libc.inotify_add_watch(events, b"/etc/hostname", IN_MODIFY)
    while os.read(events, 4096):
        browser.reseed_if_cloned()


def main() -> None:
    starter = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    server = Server()
    threading.Thread(target=follow_clones, args=(server.browser,), daemon=True).start()
    os.write(starter, b"ready\n")
    os.close(starter)
    server.serve_forever(poll_interval=86400)


if __name__ == "__main__":
    main()
