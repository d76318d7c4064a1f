"""The sandbox's display: its picture, its mouse and its keyboard."""

import io
import os
import threading
import time
from typing import Any

from keyboard import Keyboard, parse_chord, parse_text
from PIL import Image
from windows import Windows
from Xlib import X
from Xlib.display import Display
from Xlib.ext.xtest import fake_input

Action = dict[str, Any]

BUTTONS = {"left": 1, "middle": 2, "right": 3}
WHEEL_UP, WHEEL_DOWN, WHEEL_LEFT, WHEEL_RIGHT = 4, 5, 6, 7
# A program starts a drag only once it has seen the pointer move for a while.
DRAG_STEPS = 10
DRAG_STEP_SECONDS = 0.02
# Chromium takes two clicks that have the same time for one.
CLICK_MILLISECONDS = 2


class Screen:
    def __init__(self) -> None:
        self._windows = Windows(os.environ["DISPLAY"], os.environ.get("SCREEN_SIZE", "1280x800"))
        # Each has its own connection, so that the screen can be watched during a long action.
        self._camera = Display()
        self._camera_lock = threading.Lock()
        self._pixels = self._png = b""
        self._display = self._windows.display
        self._input_lock = threading.Lock()
        self._size = self._display.screen().width_in_pixels, self._display.screen().height_in_pixels
        self._keyboard = Keyboard(self._display, self._windows.await_program)

    def picture(self) -> bytes:
        with self._camera_lock:
            pixels = self._camera.screen().root.get_image(0, 0, *self._size, X.ZPixmap, 0xFFFFFFFF).data
            if pixels != self._pixels:
                png = io.BytesIO()
                Image.frombytes("RGB", self._size, pixels, "raw", "BGRX").save(png, "PNG", compress_level=1)
                self._pixels, self._png = pixels, png.getvalue()
            return self._png

    def act(self, actions: list[Action]) -> None:
        """Does none of the actions unless all are valid."""
        for index, action in enumerate(actions):
            try:
                self._prepare(action)
            except ValueError as error:
                raise ValueError(f"actions[{index}]: {error}") from None
        with self._input_lock:
            for action in actions:
                self._do(action)
                self._display.sync()

    def _prepare(self, action: Action) -> None:
        width, height = self._size
        for name, limit in {"x": width, "y": height, "to_x": width, "to_y": height}.items():
            if not 0 <= action.get(name, 0) < limit:
                raise ValueError(f"{name} is {action[name]}, and the screen is {width} by {height}")
        action["chords"] = [parse_chord(action["key"])] if "key" in action else parse_text(action.get("text", ""))

    def _do(self, action: Action) -> None:
        if "x" in action:
            self._move(action["x"], action["y"])
        button = BUTTONS[action.get("button", "left")]
        count = action.get("count", 1)
        match action["type"]:
            case "click":
                self._click(button, count)
                for _ in range(count):  # and not between the clicks, which must be quick to count as a double one
                    self._windows.await_manager()
            case "down":
                self._press(button)
            case "up":
                fake_input(self._display, X.ButtonRelease, button)
            case "drag":
                self._drag(button, action["x"], action["y"], action["to_x"], action["to_y"])
            case "scroll":
                across, down = action.get("dx", 0), action.get("dy", 0)
                self._click(WHEEL_RIGHT if across > 0 else WHEEL_LEFT, abs(across))
                self._click(WHEEL_DOWN if down > 0 else WHEEL_UP, abs(down))
            case "type" | "key":
                for chord in action["chords"] * count:
                    self._keyboard.press(chord)
            case "wait":
                time.sleep(action["seconds"])

    def _move(self, x: int, y: int) -> None:
        fake_input(self._display, X.MotionNotify, x=x, y=y)

    def _press(self, button: int) -> None:
        fake_input(self._display, X.ButtonPress, button)
        self._windows.await_manager()

    def _click(self, button: int, count: int) -> None:
        for _ in range(count):
            fake_input(self._display, X.ButtonPress, button, CLICK_MILLISECONDS)
            fake_input(self._display, X.ButtonRelease, button)

    def _drag(self, button: int, x: int, y: int, to_x: int, to_y: int) -> None:
        self._press(button)
        for step in range(1, DRAG_STEPS + 1):
            self._move(x + (to_x - x) * step // DRAG_STEPS, y + (to_y - y) * step // DRAG_STEPS)
            self._display.sync()
            time.sleep(DRAG_STEP_SECONDS)
        fake_input(self._display, X.ButtonRelease, button)
