"""Gives the server what a Compose file names, and nothing from outside a root folder."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from . import _context, _pack, types
from ._dockerignore import from_dockerignore
from .errors import HearthError

MOUNTED_FILE = "file"


class ProjectFolder:
    def __init__(self, folder: str | os.PathLike[str], root: str | os.PathLike[str] | None) -> None:
        self._folder = Path(folder).resolve(strict=True)
        self._root = self._folder if root is None else Path(root).resolve(strict=True)

    def supply(self, need: types.ComposeNeed, copy: IO[bytes] | None = None) -> types.ComposeInput:
        """An archive is written to copy too, if that is given."""
        if need.kind == "variable":
            return {"text": os.environ[need.name]} if need.name in os.environ else {"missing": True}
        path = (self._folder / need.name).resolve()
        # .env is also a usual name for a Python environment.
        if not path.exists() or (need.kind == "text" and path.is_dir()):
            return {"missing": True}
        if not path.is_relative_to(self._root):
            raise HearthError(f"the Compose file needs {path}, which is outside {self._root}; root allows more")
        if not path.is_dir() and not path.is_file():
            raise HearthError(f"{path} is neither a file nor a folder")
        if need.kind == "text":
            return {"text": _context.read_text(path)}
        digest = hashlib.sha256()
        for chunk in self._archive(need, path):
            digest.update(chunk)
            if copy:
                copy.write(chunk)
        return {"digest": digest.hexdigest(), "is_file": path.is_file()}

    def _archive(self, need: types.ComposeNeed, path: Path) -> Iterator[bytes]:
        if need.kind == "context":
            dockerfile = self._folder / need.dockerfile if need.dockerfile else None
            return _pack.archive(path, _context.ignore_for(path, dockerfile))
        if path.is_dir():
            return _pack.archive(path, from_dockerignore(""))
        return _pack.archive_of_file(path, MOUNTED_FILE)
