"""Types any character, and presses keys by the names that X, browsers and models give them."""

import re
from collections.abc import Callable

from Xlib import XK, X
from Xlib.display import Display
from Xlib.ext.xtest import fake_input

ALIASES = {
    "alt": "Alt_L",
    "option": "Alt_L",
    "control": "Control_L",
    "ctrl": "Control_L",
    "shift": "Shift_L",
    "cmd": "Super_L",
    "meta": "Super_L",
    "super": "Super_L",
    "win": "Super_L",
    "arrowdown": "Down",
    "arrowleft": "Left",
    "arrowright": "Right",
    "arrowup": "Up",
    "contextmenu": "Menu",
    "del": "Delete",
    "enter": "Return",
    "esc": "Escape",
    "printscreen": "Print",
}
CONTROLS = {"\n": XK.XK_Return, "\r": XK.XK_Return, "\t": XK.XK_Tab}
UNICODE = 0x1000000


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


NAMES = {_plain(name[3:]): keysym for name, keysym in vars(XK).items() if name.startswith("XK_")}
NAMES |= {alias: XK.string_to_keysym(name) for alias, name in ALIASES.items()}


def _character(character: str) -> int:
    code = ord(character)
    if character in CONTROLS:
        return int(CONTROLS[character])
    if code < 0x20 or 0x7F <= code < 0xA0:
        raise ValueError(f"the character {character!r} cannot be typed; use an action of the type key")
    return code if code < 0x100 else UNICODE + code


def parse_text(text: str) -> list[list[int]]:
    return [[_character(character)] for character in text.replace("\r\n", "\n")]


def parse_chord(chord: str) -> list[int]:
    """A letter's case counts only if it is alone, since "CTRL+A" is not meant to have Shift in it."""
    if len(chord) == 1:
        return [_character(chord)]
    keysyms = []
    for name in re.split(r"(?<=[^+])\+", chord):
        if len(name) != 1 and _plain(name) not in NAMES:
            raise ValueError(f"there is no key {name[:40]!r}; keys have names such as Enter, F5 and ctrl+shift+t")
        keysyms.append(_character(name.lower()[0]) if len(name) == 1 else NAMES[_plain(name)])
    return keysyms


class Keyboard:
    """A character that the layout lacks borrows a key that has no meaning.

    A program looks a key up only when it gets to the event, so settle must wait for that before a key is lent again.
    """

    def __init__(self, display: Display, settle: Callable[[], None]) -> None:
        self._display = display
        self._settle = settle
        first, last = display.display.info.min_keycode, display.display.info.max_keycode
        layout = dict(enumerate(display.get_keyboard_mapping(first, last - first + 1), first))
        shift = display.keysym_to_keycode(XK.XK_Shift_L)
        self._keys = {keysyms[1]: [shift, code] for code, keysyms in reversed(layout.items())}
        self._keys |= {keysyms[0]: [code] for code, keysyms in reversed(layout.items())}
        self._spare = [code for code, keysyms in layout.items() if code != first and not any(keysyms)]
        self._lent: dict[int, list[int]] = {}

    def press(self, chord: list[int]) -> None:
        codes = [code for keysym in chord for code in self._keys.get(keysym) or self._borrow(keysym)]
        for code in codes:
            fake_input(self._display, X.KeyPress, code)
        for code in reversed(codes):
            fake_input(self._display, X.KeyRelease, code)

    def _borrow(self, keysym: int) -> list[int]:
        if keysym in self._lent:
            return self._lent[keysym]
        if len(self._lent) == len(self._spare):
            self._settle()
            self._lent.clear()
        code = self._spare[len(self._lent)]
        self._display.change_keyboard_mapping(code, [(keysym, keysym)])
        self._lent[keysym] = [code]
        return [code]
