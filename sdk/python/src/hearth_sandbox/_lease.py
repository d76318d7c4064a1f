"""How long the adapters keep their sandboxes, so that no work is cut short and a killed run cleans up after itself."""

import asyncio
import logging
from typing import Any, Self

from . import AsyncProject, HearthError, NotFoundError

# A sandbox that goes unused is suspended, and its next use wakes it. Only a killed run's stay so for a day.
UNTIL_UNUSED: dict[str, Any] = {"on_timeout": "suspend", "auto_resume": True, "keep_suspended_seconds": 86400}
LEASE_SECONDS = 600
# Under Docker a service with no limit has the whole machine. These are only sizes, and are not taken until used.
DEFAULT_SIZE = {"memory_mib": 2048, "disk_mib": 10240}

_log = logging.getLogger(__name__)


def with_lifetime(request: dict[str, Any]) -> dict[str, Any]:
    """Leaves alone a create that has a timeout of its own."""
    return request if "timeout_seconds" in request else UNTIL_UNUSED | request


class LeasedProject:
    """Runs while its process lives, since a suspend would cut the connections between its services."""

    def __init__(self, project: AsyncProject, seconds: int) -> None:
        self.services = project.services
        self._project = project
        self._renewing = asyncio.create_task(self._renew(seconds))

    @classmethod
    async def create(cls, folder: Any, *, lease_seconds: int = LEASE_SECONDS, **request: Any) -> Self:
        lifetime = UNTIL_UNUSED | {"timeout_seconds": lease_seconds}
        return cls(await AsyncProject.create(folder, **(DEFAULT_SIZE | lifetime | request)), lease_seconds)

    async def _renew(self, seconds: int) -> None:
        any_service = next(iter(self.services.values()))  # a project has one timeout
        while True:
            try:
                await asyncio.sleep(seconds / 10)
                await any_service.update(timeout_seconds=seconds)
            except NotFoundError:
                return
            except HearthError as error:
                _log.warning("cannot renew the lease of project %s: %s", self._project.id, error)

    def release(self) -> None:
        """Lets the lease run out."""
        self._renewing.cancel()

    async def delete(self) -> None:
        self.release()
        await asyncio.shield(self._project.delete())
