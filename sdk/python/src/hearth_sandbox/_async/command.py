"""A process in a sandbox."""

import base64
from contextlib import aclosing

from .. import types
from .._decode import ACCEPT_BINARY, ServerEvent, decode
from .._output import MAX_OUTPUT, Capture, OnText, Output, Result, result
from .._request import Content
from .api import AsyncAPI
from .backend import AsyncStream
from .transport import resumed


class AsyncCommand:
    """Iterating yields its output from where the last reader stopped, and attaches again after a cut."""

    def __init__(
        self, api: AsyncAPI, sandbox: str, id: str, pid: int = 0, events: AsyncStream[ServerEvent] | None = None
    ) -> None:
        self.id = id
        self.pid = pid
        self.exit: types.Exit | None = None
        """Set once its output has been read to the end."""
        self._api = api
        self._sandbox = sandbox
        self._open_events = events
        self._last_id = "0" if events else None
        self._start_lost = False

    def _attach(self) -> AsyncStream[ServerEvent]:
        events, self._open_events = self._open_events, None
        return events or self._api.attach_command(
            self._sandbox, self.id, last_event_id=self._last_id, accept=ACCEPT_BINARY
        )

    async def __aiter__(self) -> AsyncStream[Output]:
        async with aclosing(resumed(self._attach, "exit")) as events:
            async for event in events:
                if event.name == "start":
                    self.pid = event.data["pid"]
                    self._start_lost |= event.data.get("truncated", False)
                elif event.name == "exit":
                    self.exit = decode(types.Exit, event.data)
                elif event.name in ("stdout", "stderr"):
                    self._last_id = event.id
                    data = event.data if isinstance(event.data, bytes) else base64.b64decode(event.data["data"])
                    yield Output("stderr" if event.name == "stderr" else "stdout", data)

    async def wait(
        self, *, on_stdout: OnText | None = None, on_stderr: OnText | None = None, max_output: int = MAX_OUTPUT
    ) -> Result:
        """Reads the rest of the output, and keeps the first max_output bytes of each stream."""
        captures = {"stdout": Capture(on_stdout, max_output), "stderr": Capture(on_stderr, max_output)}
        async with aclosing(self.__aiter__()) as outputs:
            async for output in outputs:
                captures[output.stream].add(output.data)
        assert self.exit is not None
        return result(self.exit, captures["stdout"], captures["stderr"], self._start_lost)

    async def write(self, content: Content, *, close: bool = False) -> None:
        """Sends input. The command needs a terminal or open_stdin=True."""
        await self._api.send_input(self._sandbox, self.id, content, close=close)

    async def resize(self, cols: int, rows: int) -> None:
        await self._api.resize_terminal(self._sandbox, self.id, cols=cols, rows=rows)

    async def signal(self, signal: str) -> None:
        """Takes a name such as SIGTERM."""
        await self._api.signal_command(self._sandbox, self.id, signal=signal)

    async def kill(self) -> None:
        """Ends the whole process tree."""
        await self.signal("SIGKILL")
