"""How to take back what a cancelled request has begun, once its reply has said what that is."""

from collections.abc import Callable, Mapping
from typing import Any

from ._request import Request

Undo = Callable[[Any], list[Request]]

# How many seconds a cancelled call waits to be undone. After that the undoing goes on in the background.
UNDO_WAIT = 10.0


def undo_for(request: Request) -> Undo | None:
    """What the caller has named stays, since a retry finds it and may be using it already."""
    if request.method != "POST" or request.has_callers_key:
        return None
    path = request.target
    body = request.json
    match path.split("/")[2:]:
        case ["sandboxes"] if not _awaits_exit(body.get("command")):
            return lambda sandbox: [_delete("/v1/sandboxes", sandbox)]
        case ["sandboxes", "batch"] | ["sandboxes", _, "fork"]:
            return lambda reply: [_delete("/v1/sandboxes", each) for each in reply["sandboxes"]]
        case ["sandboxes", _, "snapshots"] if not body.get("name"):
            return lambda snapshot: [_delete("/v1/snapshots", snapshot)]
        case ["sandboxes", _, "commands"] if "Accept" in request.headers or not _awaits_exit(body):
            return lambda command: [Request("POST", f"{path}/{command['id']}/signal", json={"signal": "SIGKILL"})]
        case ["projects"]:
            return lambda reply: [_delete(path, reply["project"])] if "project" in reply else []
        case ["templates"]:
            return lambda build: [Request("POST", f"/v1/builds/{build['id']}/cancel")]
        case ["keys" | "webhooks"]:
            return lambda made: [_delete(path, made)]
    return None


def _awaits_exit(command: Mapping[str, Any] | None) -> bool:
    """Such a reply comes too late, so the server undoes the request when its client hangs up."""
    return command is not None and not command.get("background")


def _delete(collection: str, item: Mapping[str, Any]) -> Request:
    return Request("DELETE", f"{collection}/{item['id']}")
