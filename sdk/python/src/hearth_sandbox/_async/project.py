"""The services of a Compose file, each in a sandbox."""

import functools
import os
import tempfile
from collections import deque
from typing import Self, Unpack

from .. import types
from .._inputs import ProjectFolder
from ..errors import BuildError, HearthError, NotFoundError
from .backend import off_loop, shielded
from .client import AsyncClient, OnLog, default_client
from .sandbox import AsyncSandbox

# It is far more than a project takes, and ends the talk with a server that keeps asking.
MAX_ROUNDS = 200
LOG_LINES = 30

Folder = str | os.PathLike[str]


class AsyncProject:
    """Used as a context manager, it is deleted when the block ends. Otherwise its timeout ends it."""

    def __init__(self, info: types.Project, client: AsyncClient) -> None:
        self.id = info.id
        self.client = client
        self.services = {name: AsyncSandbox(each, client) for name, each in info.services.items()}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @classmethod
    async def create(
        cls,
        folder: Folder = ".",
        /,
        *,
        root: Folder | None = None,
        on_log: OnLog | None = None,
        client: AsyncClient | None = None,
        **request: Unpack[types.ComposeRequest],
    ) -> Self:
        """Builds and pulls what is missing, and returns once the services are ready.

        Paths in the Compose file start from folder. They must stay within root, which by default is folder too.
        """
        client = client or default_client()
        reply = await _ask(client, ProjectFolder(folder, root), request, on_log)
        if reply.project is None:
            raise HearthError("build_only starts no project; call build")
        return cls(reply.project, client)

    @staticmethod
    async def build(
        folder: Folder = ".",
        /,
        *,
        root: Folder | None = None,
        on_log: OnLog | None = None,
        client: AsyncClient | None = None,
        **request: Unpack[types.ComposeRequest],
    ) -> None:
        """Builds and pulls what create would, and starts nothing."""
        request["build_only"] = True
        await _ask(client or default_client(), ProjectFolder(folder, root), request, on_log)

    @classmethod
    async def get(cls, id: str, *, client: AsyncClient | None = None) -> Self:
        client = client or default_client()
        return cls(await client.get_project(id), client)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await shielded(self.delete)

    async def delete(self) -> None:
        """Ends every service. A project that is gone already is no error."""
        try:
            await self.client.delete_project(self.id)
        except NotFoundError as error:
            if error.code != "not_found":  # such as a proxy's own 404
                raise


async def _ask(
    client: AsyncClient, folder: ProjectFolder, request: types.ComposeRequest, on_log: OnLog | None
) -> types.ComposeReply:
    """Repeats the request until the server wants nothing more."""
    inputs = request["inputs"] = {}
    for _ in range(MAX_ROUNDS):
        reply = await client.create_project(**request)
        if not reply.needs and not reply.builds:
            return reply
        for need in reply.needs:
            inputs[need.key] = await _supply(client, folder, need)
        for build in reply.builds:
            await _follow(client, build, on_log)
    raise HearthError(f"the server still wants more after {MAX_ROUNDS} requests")


async def _follow(client: AsyncClient, build: str, on_log: OnLog | None) -> None:
    """Adds the end of the log to a failure, since the caller has not asked for this build and may not be reading."""
    last_lines: deque[str] = deque(maxlen=LOG_LINES)

    def note(line: str) -> None:
        last_lines.append(line)
        if on_log:
            on_log(line)

    try:
        await client.wait_for_build(build, on_log=note)
    except BuildError as error:
        error.add_note("\n".join(last_lines))
        raise


async def _supply(client: AsyncClient, folder: ProjectFolder, need: types.ComposeNeed) -> types.ComposeInput:
    if need.kind in ("variable", "text"):
        return folder.supply(need)
    if not need.upload:
        return await off_loop(functools.partial(folder.supply, need))
    with tempfile.TemporaryFile() as archive:
        supplied = await off_loop(functools.partial(folder.supply, need, archive))
        archive.seek(0)
        upload = await client.upload_archive(archive)
    supplied["upload"] = upload.id
    return supplied
