"""Streams a folder as a tar. tarfile can only push one into a file, and spends long on each entry's owner."""

import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ._dockerignore import Ignore
from ._request import CHUNK_SIZE
from .errors import HearthError

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}

_Links = dict[tuple[int, int], str]
"""The first name of each file that has several."""


def _walk(folder: str, prefix: str, ignore: Ignore) -> Iterator[tuple[str, str]]:
    """Yields the path and the name of each entry that is wanted."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        name = prefix + entry.name
        wanted = ignore.wants(name)
        if wanted:
            yield entry.path, name
        if not entry.is_dir(follow_symlinks=False):
            continue
        # With an exception, something below an ignored folder may yet be wanted.
        if wanted or (ignore.has_exceptions and os.access(entry.path, os.R_OK)):
            with suppress(FileNotFoundError):
                yield from _walk(entry.path, f"{name}/", ignore)


def _header(path: str, name: str, links: _Links) -> tarfile.TarInfo | None:
    """Sockets and devices have none."""
    status = os.lstat(path)
    kind = _TYPES.get(stat.S_IFMT(status.st_mode))
    if kind is None:
        return None
    header = tarfile.TarInfo(name)
    header.type = kind
    header.mtime = int(status.st_mtime)
    header.mode = stat.S_IMODE(status.st_mode)
    if os.name == "nt":  # Windows has no execute bit, and scripts must still run
        header.mode = header.mode & 0o755 | 0o111
    if header.issym():
        header.linkname = os.readlink(path).replace(os.sep, "/")
    elif header.isreg() and status.st_nlink > 1 and links.setdefault((status.st_dev, status.st_ino), name) != name:
        header.type = tarfile.LNKTYPE
        header.linkname = links[status.st_dev, status.st_ino]
    elif header.isreg():
        header.size = status.st_size
    return header


def _entry(path: str, name: str, links: _Links) -> Iterator[bytes]:
    header = _header(path, name, links)
    if header is None:
        return
    if not header.size:
        yield header.tobuf()
        return
    with open(path, "rb", buffering=0) as file:
        yield header.tobuf()
        left = header.size
        while left:
            data = file.read(min(left, CHUNK_SIZE))
            if not data:
                raise HearthError(f"{path} shrank while it was being read")
            left -= len(data)
            yield data
    yield bytes(-header.size % tarfile.BLOCKSIZE)


def _pieces(folder: Path, ignore: Ignore, with_top: bool) -> Iterator[bytes]:
    top = os.path.realpath(folder)
    links: _Links = {}
    if with_top:
        yield from _entry(top, ".", links)
    for path, name in _walk(top, "", ignore):
        with suppress(FileNotFoundError):  # it has just gone
            yield from _entry(path, name, links)
    yield bytes(2 * tarfile.BLOCKSIZE)


def archive(folder: Path, ignore: Ignore, *, with_top: bool = False) -> Iterator[bytes]:
    """Yields large chunks. with_top adds an entry for the folder itself."""
    gathered: list[bytes] = []
    size = 0
    for piece in _pieces(folder, ignore, with_top):
        gathered.append(piece)
        size += len(piece)
        if size >= CHUNK_SIZE // 2:
            yield b"".join(gathered)
            gathered.clear()
            size = 0
    yield b"".join(gathered)


def archive_of_file(path: Path, name: str) -> Iterator[bytes]:
    yield from _entry(str(path), name, {})
    yield bytes(2 * tarfile.BLOCKSIZE)


class Upload:
    """A folder's archive as a request's body. HTTP libraries would report a file's failure as the connection's."""

    def __init__(self, folder: Path, ignore: Ignore) -> None:
        os.scandir(folder).close()  # so that a wrong path makes nothing in the sandbox
        self.chunks = self._noting_failure(archive(folder, ignore, with_top=True))
        self.failure: Exception | None = None

    def _noting_failure(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except (OSError, HearthError) as error:
            self.failure = error
            raise
