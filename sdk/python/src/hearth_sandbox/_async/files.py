"""A sandbox's files. Relative paths start at the user's home."""

import builtins
import functools
import os
import tempfile
from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

from .. import types
from .._dockerignore import excluding
from .._extract import extract
from .._pack import Upload
from .._request import Content
from ..errors import HearthError, NotFoundError
from .api import AsyncAPI
from .backend import AsyncStream, off_loop

Patterns = str | Iterable[str]
"""What to leave out, such as "node_modules", "*.pyc" or "/build". One with no slash matches at any depth."""


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


class AsyncFiles:
    def __init__(self, api: AsyncAPI, sandbox: str) -> None:
        self._api = api
        self._sandbox = sandbox

    async def write(
        self, path: str, content: Content, *, mode: int | None = None, user: str | None = None
    ) -> types.File:
        """Replaces a file once all of it has arrived, and creates its parents. An open file is streamed."""
        octal = None if mode is None else f"{mode:o}"
        return await self._api.write_file(self._sandbox, content, path=path, mode=octal, user=user)

    def stream(self, path: str, *, user: str | None = None) -> AsyncStream[bytes]:
        return self._api.read_file(self._sandbox, path=path, user=user)

    async def read_bytes(self, path: str, *, user: str | None = None) -> bytes:
        return b"".join([chunk async for chunk in self.stream(path, user=user)])

    async def read_text(self, path: str, *, user: str | None = None) -> str:
        content = await self.read_bytes(path, user=user)
        return content.decode()

    async def list(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> list[types.File]:
        listing = await self._api.list_files(self._sandbox, path=path, depth=depth, user=user)
        return listing.files

    async def stat(self, path: str, *, user: str | None = None) -> types.File:
        return await self._api.stat_file(self._sandbox, path=path, user=user)

    async def exists(self, path: str, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except NotFoundError as error:
            if error.code != "file_not_found":
                raise
            return False
        return True

    async def mkdir(self, path: str, *, user: str | None = None) -> types.File:
        return await self._api.make_directory(self._sandbox, path=path, user=user)

    async def move(self, path: str, to: str, *, user: str | None = None) -> types.File:
        return await self._api.move_file(self._sandbox, path=path, to=to, user=user)

    async def remove(self, path: str, *, user: str | None = None) -> None:
        """Removes a file or a tree. One that is missing is no error."""
        await self._api.remove_file(self._sandbox, path=path, user=user)

    async def upload_dir(
        self, local: str | os.PathLike[str], remote: str, *, exclude: Patterns = (), user: str | None = None
    ) -> None:
        """Adds what is in the folder local to the folder remote, in one call. It keeps modes, times and links."""
        upload = Upload(Path(local), excluding(_listed(exclude)))
        try:
            await self._api.write_archive(self._sandbox, upload.chunks, path=remote, user=user)
        except HearthError:
            if upload.failure:
                raise upload.failure from None
            raise

    async def download_dir(
        self,
        remote: str,
        local: str | os.PathLike[str],
        *,
        exclude: Patterns = (),
        since: str | None = None,
        user: str | None = None,
    ) -> None:
        """Adds what is in the folder remote to the folder local, or only what has changed since a snapshot."""
        folder = Path(local).absolute()
        chunks = self._api.read_archive(self._sandbox, path=remote, exclude=_listed(exclude), since=since, user=user)
        # The archive waits on the disk that it is for, since the temporary folder may be memory.
        with tempfile.TemporaryFile(dir=next(filter(Path.exists, [folder, *folder.parents]))) as archive:
            async with aclosing(chunks):
                async for chunk in chunks:
                    await off_loop(functools.partial(archive.write, chunk))
            folder.parent.mkdir(parents=True, exist_ok=True)
            await off_loop(lambda: extract(archive, folder))

    async def changes(
        self, path: str, *, since: str, exclude: Patterns = (), user: str | None = None
    ) -> builtins.list[types.FileChange]:
        """Lists what has been added, modified and deleted in a folder since a snapshot."""
        patterns = _listed(exclude)
        found: builtins.list[types.FileChange] = []
        cursor = None
        while cursor != "":
            page = await self._api.list_file_changes(
                self._sandbox, path=path, since=since, exclude=patterns, user=user, cursor=cursor
            )
            found += page.changes
            cursor = page.next
        return found
