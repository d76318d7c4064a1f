"""Extracts a tar that a sandbox has written, as `hearth cp` does. Nothing is ever written through a link.

tarfile's own filters refuse the absolute links that a virtual environment has, or else trust the archive.
"""

import os
import stat
import tarfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from ._request import CHUNK_SIZE
from .errors import HearthError

_Parts = tuple[str, ...]

_END = bytes(2 * tarfile.BLOCKSIZE)
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_DEVICES = {"CON", "PRN", "AUX", "NUL", *(f"{kind}{digit}" for kind in ("COM", "LPT") for digit in range(10))}


def _is_more_on_windows(part: str) -> bool:
    return "\\" in part or ":" in part or part.endswith((".", " ")) or part.partition(".")[0].upper() in _DEVICES


def _split(name: str) -> _Parts:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if ".." in parts or "\0" in name or (os.name == "nt" and any(map(_is_more_on_windows, parts))):
        raise HearthError(f"the archive has the name {name[:200]!r}, which may lead out of its folder")
    return parts


def _set_attributes(path: str, member: tarfile.TarInfo) -> None:
    times = (member.mtime, member.mtime)
    if member.issym():
        if os.utime in os.supports_follow_symlinks:
            os.utime(path, times, follow_symlinks=False)
    elif not member.islnk():
        os.utime(path, times)
        os.chmod(path, member.mode & 0o1777)  # never setuid


class _Extraction:
    def __init__(self, source: IO[bytes], top: Path) -> None:
        self._source = source
        self._top = str(top)
        # The folders that may be written into, each with whether this extraction has made it.
        self._folders: dict[_Parts, bool] = {}
        self._attributes: dict[_Parts, tarfile.TarInfo] = {}

    def _path(self, parts: _Parts) -> str:
        return os.sep.join((self._top, *parts))

    def enter(self, parts: _Parts) -> None:
        if parts in self._folders:
            return
        path = self._path(parts)
        if parts:
            self.enter(parts[:-1])
            if os.path.islink(path):
                os.remove(path)
        is_new = not os.path.isdir(path)
        if is_new:
            os.mkdir(path)
        self._folders[parts] = is_new

    def add(self, member: tarfile.TarInfo) -> None:
        parts = _split(member.name)
        if member.isdir():
            self.enter(parts)
            if self._folders[parts]:
                self._attributes[parts] = member
        elif not parts or member.issparse() or member.size < 0:
            raise HearthError(f"the archive has a malformed entry {member.name[:200]!r}")
        elif member.isreg():
            self._place(parts, member, lambda path: self._write(path, member))
        elif member.issym():
            self._place(parts, member, lambda path: os.symlink(member.linkname, path))
        elif member.islnk():
            self._add_hard_link(parts, member)
        elif member.isfifo() and hasattr(os, "mkfifo"):
            self._place(parts, member, os.mkfifo)

    def _add_hard_link(self, parts: _Parts, member: tarfile.TarInfo) -> None:
        target = _split(member.linkname)
        if target[:-1] not in self._folders or not stat.S_ISREG(os.lstat(self._path(target)).st_mode):
            raise HearthError(f"{member.name[:200]!r} is a hard link to what is not a file of the archive")
        self._place(parts, member, lambda path: os.link(self._path(target), path))

    def _place(self, parts: _Parts, member: tarfile.TarInfo, create: Callable[[str], None]) -> None:
        self.enter(parts[:-1])
        path = self._path(parts)
        try:
            create(path)
        except FileExistsError:
            self._replace(parts, member, create)
        else:
            _set_attributes(path, member)

    def _replace(self, parts: _Parts, member: tarfile.TarInfo, create: Callable[[str], None]) -> None:
        path = self._path(parts)
        if stat.S_ISDIR(os.lstat(path).st_mode):
            raise IsADirectoryError(f"{path} is a folder, and the archive has a file there")
        partial = self._path((*parts[:-1], f".hearth-{os.urandom(10).hex()}"))
        try:
            create(partial)
            _set_attributes(partial, member)
            os.replace(partial, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    def _write(self, path: str, member: tarfile.TarInfo) -> None:
        """Leaves no part of a file."""
        descriptor = os.open(path, _CREATE, 0o600)
        try:
            with open(descriptor, "wb") as file:
                self._source.seek(member.offset_data)
                for start in range(0, member.size, CHUNK_SIZE):
                    wanted = min(member.size - start, CHUNK_SIZE)
                    if file.write(self._source.read(wanted)) < wanted:
                        raise HearthError("the archive was cut short")
        except BaseException:
            os.remove(path)
            raise

    def finish(self) -> None:
        """Comes last, because a folder may be read-only, and each entry changes its folder's time."""
        for parts in sorted(self._attributes, reverse=True):
            _set_attributes(self._path(parts), self._attributes[parts])


def extract(source: IO[bytes], into: Path) -> None:
    """Takes all of a file. The parent of the folder must exist."""
    extraction = _Extraction(source, into)
    source.seek(0)
    try:
        with tarfile.open(fileobj=source, mode="r:") as archive:
            extraction.enter(())
            for member in archive:
                extraction.add(member)
            source.seek(archive.offset)
    except (tarfile.TarError, OverflowError, ValueError) as error:
        raise HearthError(f"the archive is malformed or was cut short: {error}") from error
    finally:
        extraction.finish()
    if source.read(len(_END)) != _END:  # tarfile stops at whatever is not a header
        raise HearthError("the archive was cut short")
