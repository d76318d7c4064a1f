"""The Python client of Hearth. It finds its server in HEARTH_URL and HEARTH_API_KEY."""

from . import types
from ._async.client import AsyncClient
from ._async.command import AsyncCommand
from ._async.project import AsyncProject
from ._async.sandbox import AsyncBatch, AsyncSandbox
from ._output import Output, Result
from ._sync.client import Client
from ._sync.command import Command
from ._sync.project import Project
from ._sync.sandbox import Batch, Sandbox
from .errors import (
    APIError,
    AuthenticationError,
    BuildError,
    CommandError,
    ConflictError,
    HearthError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    TransportError,
    UnavailableError,
)

__all__ = [
    "APIError",
    "AsyncBatch",
    "AsyncClient",
    "AsyncCommand",
    "AsyncProject",
    "AsyncSandbox",
    "AuthenticationError",
    "Batch",
    "BuildError",
    "Client",
    "Command",
    "CommandError",
    "ConflictError",
    "HearthError",
    "InvalidRequestError",
    "LimitError",
    "NotFoundError",
    "Output",
    "Project",
    "Result",
    "Sandbox",
    "TransportError",
    "UnavailableError",
    "types",
]
