"""Reads a .dockerignore as Docker does. The libraries for .gitignore have other rules."""

import posixpath
import re
from collections.abc import Iterable

_TOKEN = re.compile(r"\*\*/?|\\.|\[(?:\\.|[^\]])+\]|.")
_WILDCARDS = {"**/": "(.*/)?", "**": "(.*/)?", "*": "[^/]*", "?": "[^/]"}


def _is_literal(token: str) -> bool:
    return len(token) == 1 and token not in "*?[]\\"


def _expression(tokens: list[str]) -> str:
    """A ** stands for whole folders, except at the end of a pattern, or at the start of one with no other wildcard."""
    parts = [re.escape(token) if _is_literal(token) else _WILDCARDS.get(token, token) for token in tokens]
    if tokens[-1] == "**":
        parts[-1] = ".*"
    if tokens[0] == "**" and all(map(_is_literal, tokens[1:])):
        parts[0] = ".*"
    return "".join(parts)


def _compile(rule: str) -> re.Pattern[str]:
    pattern = rule.removeprefix("!").strip()
    tokens = _TOKEN.findall(posixpath.normpath(pattern).lstrip("/") or "/")
    if rule.rstrip("/") == "!" or "[" in tokens or "\\" in tokens:
        raise re.error("it is incomplete")
    return re.compile(f"{_expression(tokens)}(/.*)?", re.DOTALL)


class Ignore:
    """The last pattern that matches a name, or a folder above it, decides. A bad pattern is a ValueError."""

    def __init__(self, rules: Iterable[str]) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        for rule in rules:
            try:
                self._rules.append((_compile(rule), rule.startswith("!")))
            except re.error as error:
                raise ValueError(f"{rule!r} is not a pattern") from error
        self.has_exceptions = any(wanted for _, wanted in self._rules)

    def wants(self, name: str) -> bool:
        return next((wanted for rule, wanted in reversed(self._rules) if rule.fullmatch(name)), True)


def from_dockerignore(text: str) -> Ignore:
    lines = re.split(r"[\r\n]", text)
    return Ignore(line.strip() for line in lines if line.strip() and not line.startswith("#"))


def _at_any_depth(pattern: str) -> str:
    text = pattern.removeprefix("!")
    if not text.strip("/"):
        raise ValueError(f"{pattern!r} is not a pattern")
    return pattern if "/" in text.rstrip("/") else f"{pattern.removesuffix(text)}**/{text}"


def excluding(patterns: Iterable[str]) -> Ignore:
    """A pattern with no slash before its end matches at any depth, as in git."""
    return Ignore(map(_at_any_depth, patterns))
