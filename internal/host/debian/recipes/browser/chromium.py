"""The sandbox's Chromium."""

import concurrent.futures
import contextlib
import functools
import http.client
import json
import os
import socket
import subprocess
import threading
import time
import urllib.parse
from concurrent.futures import Future
from pathlib import Path

from devtools import DevTools, Message

PORT = 49222
START_SECONDS = 240
# A page that is busy for longer is reseeded once it is free.
RESEED_SECONDS = 2
IDLE_TRIES = 40
HERE = Path(__file__).parent
PROFILE = Path.home() / ".config/hearth-browser"
RANDOM = (HERE / "random.js").read_text()
# What Chromium would otherwise do by itself costs an idle sandbox CPU, and fills its egress log.
UNWANTED = [
    "AutofillServerCommunication",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "Translate",
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
    "BackForwardCache",  # a page in it could not be reseeded
]
# Some of its services cannot be turned off. It refuses to connect to this port.
NOWHERE = "http://127.0.0.1:1"
FLAGS = [
    f"--component-updater=url-source={NOWHERE}",
    f"--gaia-url={NOWHERE}",
    f"--gcm-checkin-url={NOWHERE}",
    f"--remote-debugging-port={PORT}",
    "--remote-debugging-pipe",
    f"--user-data-dir={PROFILE}",
    f"--disable-features={','.join(UNWANTED)}",
    "--disable-background-networking",
    "--disable-backgrounding-occluded-windows",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--hide-crash-restore-bubble",
    "--host-resolver-rules=MAP redirector.gvt1.com ~NOTFOUND",  # its dictionaries
    "--no-default-browser-check",
    "--no-first-run",
    "--no-sandbox",
    "--password-store=basic",
    "--test-type",
]


class Chromium:
    """One run of the program. Every page and worker gets random.js before its own scripts."""

    def __init__(self, headless: bool) -> None:
        PROFILE.mkdir(parents=True, exist_ok=True)
        for left in PROFILE.glob("Singleton*"):  # by a run under another hostname
            left.unlink()
        window = ["--headless", "--window-size=1280,800"] if headless else ["--start-maximized"]
        program = ["/usr/lib/chromium/chromium", *FLAGS, *window, "about:blank"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"LD_PRELOAD": str(HERE / "entropy.so")},
        )
        assert self.process.stdin and self.process.stdout
        self._kinds: dict[str, str] = {}
        self._tools = DevTools(self.process.stdin, self.process.stdout, self._on_event)
        self._follow_targets(None).result(START_SECONDS)
        self.path = _debugger_path()

    def warm_up(self) -> None:
        """Does before the snapshot what a first page would have to, and lets the work of the start end."""
        page = self._tools.send(None, "Target.createTarget", url=f"http://127.0.0.1:{PORT}/json/version")
        _await_idle()
        self._tools.send(None, "Target.closeTarget", **page.result(START_SECONDS))
        _await_idle()

    def is_running(self) -> bool:
        """It asks, since a browser that has been told to close takes a while to exit."""
        return self.process.poll() is None and bool(self._tools.send(None, "Browser.getVersion").result(START_SECONDS))

    def reseed(self) -> None:
        runs = [self._seed(session, kind, keep=False) for session, kind in self._kinds.copy().items()]
        concurrent.futures.wait(runs, RESEED_SECONDS)

    def _follow_targets(self, session: str | None) -> Future[Message]:
        options = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
        return self._tools.send(session, "Target.setAutoAttach", **options)

    def _on_event(self, method: str, event: Message) -> None:
        if method == "Target.detachedFromTarget":
            self._kinds.pop(event["sessionId"], None)
        if method != "Target.attachedToTarget":
            return
        session, kind = event["sessionId"], event["targetInfo"]["type"]
        self._kinds[session] = kind
        self._follow_targets(session)
        self._seed(session, kind, keep=True)
        self._tools.send(session, "Runtime.runIfWaitingForDebugger")

    def _seed(self, session: str, kind: str, keep: bool) -> Future[Message]:
        """Runs random.js in a worker, or in each frame of a page. With keep, the page's later documents get it too."""
        send = functools.partial(self._tools.send, session)
        if kind not in ("page", "iframe"):
            return send("Runtime.evaluate", expression=RANDOM)
        send("Page.enable")
        added = send("Page.addScriptToEvaluateOnNewDocument", source=RANDOM, runImmediately=True)
        if not keep:
            added.add_done_callback(lambda done: send("Page.removeScriptToEvaluateOnNewDocument", **done.result()))
        return added


def _cpu_ticks() -> int:
    total = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # the process has ended
            user, system = stat.read_bytes().rpartition(b")")[2].split()[11:13]
            total += 0 if stat.parent.name == str(os.getpid()) else int(user) + int(system)
    return total


def _await_idle() -> None:
    for _ in range(IDLE_TRIES):
        before = _cpu_ticks()
        time.sleep(0.25)
        if _cpu_ticks() == before:
            return


def _debugger_path() -> str:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=START_SECONDS)) as connection:
        connection.request("GET", "/json/version")
        url: str = json.load(connection.getresponse())["webSocketDebuggerUrl"]
    return urllib.parse.urlsplit(url).path


class Browser:
    """Chromium, which is started again when it is wanted after it has closed."""

    def __init__(self, headless: bool) -> None:
        self._headless = headless
        self._lock = threading.RLock()
        self._chromium = Chromium(headless)
        self._chromium.warm_up()
        self._hostname = socket.gethostname()

    def path(self) -> str:
        """Returns the path of its WebSocket."""
        with self._lock:
            if not self._chromium.is_running():
                self._chromium.process.wait(START_SECONDS)
                self._chromium = Chromium(self._headless)
            self.reseed_if_cloned()
            return self._chromium.path

    def reseed_if_cloned(self) -> None:
        with self._lock:
            hostname = socket.gethostname()
            if hostname != self._hostname:
                self._hostname = hostname
                self._chromium.reseed()
