"""Who is behind a request. On a server that is what its `auth` hook says, never the client."""

import sys
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from agent.text import checked_id
from agent.tools.approvals import Caller

OPERATOR_PERMISSION = "operator"
_USER, _PERMISSIONS = "langgraph_auth_user", "langgraph_auth_permissions"


def identify(configurable: Mapping[str, Any], is_from_server: bool) -> tuple[Caller, object]:
    """The caller, and the user id that they speak for, if any."""
    # The server names its user in a run's config, but not in that of `update_state`.
    server = sys.modules.get("langgraph_api.utils") if is_from_server else None
    if context := server and server.get_auth_ctx():
        user, permissions = context.user, context.permissions
    else:
        user, permissions = configurable.get(_USER), configurable.get(_PERMISSIONS) or ()
    caller = caller_from(user, permissions)
    if caller.is_signed_in:
        return caller, caller.name
    user_id = configurable.get("user_id")
    # Where the client names no user, the server fills in Studio's, who owns no thread.
    return caller, None if is_studio(user) and user_id == user.identity else user_id


def caller_from(user: Any, permissions: Sequence[str]) -> Caller:
    identity = getattr(user, "identity", None)
    # Studio's user is the developer, whom the server has admitted by other means.
    if not identity or is_studio(user):
        return Caller()
    name = checked_id(identity, "user id")
    return Caller(name, is_signed_in=True, is_operator=OPERATOR_PERMISSION in permissions)


def is_studio(user: Any) -> bool:
    # A run that was queued as JSON has lost its user's class.
    return getattr(user, "kind", type(user).__name__) == "StudioUser"


def config_for(caller: Caller) -> dict[str, Any]:
    """The config of a run that this process makes on the caller's behalf."""
    return {
        _USER: SimpleNamespace(identity=caller.name if caller.is_signed_in else None),
        _PERMISSIONS: permissions_of(caller),
    }


def permissions_of(caller: Caller) -> list[str]:
    return [OPERATOR_PERMISSION] if caller.is_operator else []
