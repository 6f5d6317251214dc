"""A user's own object, named in a setting or an option."""

import os
import pkgutil
import sys
from typing import Any

from agent.errors import ConfigurationError


def imported(name: str, option: str) -> Any:
    if os.getcwd() not in sys.path:  # an installed command does not look in the project's folder
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"{option}={name!r} cannot be loaded ({error}). It should be module:attribute."
        ) from error
