"""The display and its window manager, and how to wait until programs have taken their input."""

import select
import subprocess
import threading
import time
from pathlib import Path

from Xlib import X
from Xlib.display import Display
from Xlib.error import BadWindow
from Xlib.protocol.event import ClientMessage

ANSWER_SECONDS = 60
# How long a program that answers no pings gets for its events.
GRACE_SECONDS = 0.2


def _start(*command: str) -> subprocess.Popen[bytes]:
    """Returns once the program has printed a line. It ends with this one, which can then be started again."""
    process = subprocess.Popen(["setpriv", "--pdeathsig=TERM", *command], stdout=subprocess.PIPE)
    assert process.stdout
    if not process.stdout.readline():
        raise RuntimeError(f"{' '.join(command)} did not start")
    threading.Thread(target=process.communicate, daemon=True).start()  # what it starts has the same output
    return process


class Windows:
    def __init__(self, name: str, size: str) -> None:
        Path(f"/tmp/.X{name[1:]}-lock").unlink(missing_ok=True)  # a snapshot of the disk alone has kept it
        _start("Xvfb", name, "-screen", "0", f"{size}x24", "-nolisten", "tcp", "-noreset", "-s", "0", "-displayfd", "1")
        self._manager = _start("openbox", "--startup", "echo")
        self.display = Display(name)
        self._root = self.display.screen().root
        self._hidden = self._root.create_window(0, 0, 1, 1, 0, X.CopyFromParent, event_mask=X.PropertyChangeMask)

    def await_manager(self) -> None:
        """The manager holds the pointer while it looks at a press, and X gives held events the wrong place."""
        if self._manager.poll() is not None:
            return
        question = self.display.get_atom("_NET_REQUEST_FRAME_EXTENTS")
        message = ClientMessage(window=self._hidden, client_type=question, data=(32, [0] * 5))
        self._root.send_event(message, event_mask=X.SubstructureRedirectMask)
        self._await_event(X.PropertyNotify, self.display.get_atom("_NET_FRAME_EXTENTS"))

    def await_program(self) -> None:
        """Waits until the active window's program has read the events that it has been sent."""
        atom = self.display.get_atom
        active = self._root.get_full_property(atom("_NET_ACTIVE_WINDOW"), X.AnyPropertyType)
        window = self.display.create_resource_object("window", active.value[0] if active else 0)
        try:
            answers_pings = atom("_NET_WM_PING") in window.get_wm_protocols()
        except BadWindow:
            answers_pings = False
        if not answers_pings:
            time.sleep(GRACE_SECONDS)
            return
        self._root.change_attributes(event_mask=X.SubstructureNotifyMask)
        ping = (32, [atom("_NET_WM_PING"), X.CurrentTime, window.id, 0, 0])
        window.send_event(ClientMessage(window=window, client_type=atom("WM_PROTOCOLS"), data=ping))
        self._await_event(X.ClientMessage, atom("WM_PROTOCOLS"))
        self._root.change_attributes(event_mask=X.NoEventMask)

    def _await_event(self, kind: int, subject: int) -> None:
        self.display.flush()
        while self.display.pending_events() or select.select([self.display], [], [], ANSWER_SECONDS)[0]:
            event = self.display.next_event()
            if event.type == kind and subject == (event.atom if kind == X.PropertyNotify else event.client_type):
                return
        raise TimeoutError("a program on the display does not answer")
