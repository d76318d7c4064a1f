"""Packs a build's context as `hearth template build` does."""

import codecs
from pathlib import Path
from typing import IO

from ._dockerignore import Ignore, from_dockerignore
from ._pack import archive
from .errors import HearthError


def read_text(path: Path) -> str:
    """Reads UTF-8 or, with its mark, UTF-16."""
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise HearthError(f"{path} is not UTF-8 text") from error
    if "\0" in text:
        raise HearthError(f"{path} is not UTF-8 text")
    return text


def find_dockerfile(context: Path) -> Path:
    files = [context / name for name in ("Dockerfile", "dockerfile", "Containerfile")]
    return next(filter(Path.exists, files), files[0])


def read_dockerfile(path: Path) -> str:
    text = read_text(path)
    if not text:
        raise HearthError(f"{path} is empty")
    return text


def ignore_for(context: Path, dockerfile: Path | None) -> Ignore:
    """A Dockerfile's own ignore file takes the place of the context's."""
    own = [Path(f"{dockerfile}.dockerignore")] if dockerfile else []
    file = next(filter(Path.exists, [*own, context / ".dockerignore"]), None)
    try:
        return from_dockerignore(read_text(file) if file else "")
    except ValueError as error:
        raise HearthError(f"{file}: {error}") from error


def pack(context: Path, dockerfile: Path | None, into: IO[bytes]) -> None:
    into.writelines(archive(context, ignore_for(context, dockerfile)))
    into.seek(0)
