"""Moves files with a user's own permissions, as frameworks expect. The API's file routes work as root."""

import errno
import posixpath

from ._output import Result
from .errors import APIError

_ERRORS = {
    "No such file": errno.ENOENT,
    "Permission denied": errno.EACCES,
    "Is a directory": errno.EISDIR,
    "Not a directory": errno.ENOTDIR,
}

# The programs may run as root, so they are not looked up on a PATH that another user could have changed.
ENV = {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}


def never_started(error: BaseException | None) -> bool:
    """Frameworks expect an exit code for a missing program, folder or user, as Docker gives."""
    return isinstance(error, APIError) and error.code in ("cannot_start", "unknown_user")


def read_command(path: str, limit: int) -> list[str]:
    """It prints one byte more than the limit if the file is larger."""
    return ["head", "-c", str(limit + 1), "--", posixpath.join(".", path)]


def write_command(path: str) -> list[str]:
    return ["sh", "-c", 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"', "sh", path]


def check(result: Result, path: str) -> None:
    """Raises FileNotFoundError or whichever OSError fits."""
    if result.exit_code == 0:
        return
    reason = result.stderr.strip().rpartition(": ")[2]
    number = next((number for text, number in _ERRORS.items() if text in reason), errno.EIO)
    raise OSError(number, reason, path)
