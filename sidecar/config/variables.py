"""`${VAR}` in the file's strings, and the guard against text that a deployment tool failed to fill in."""

import re
from collections.abc import Mapping

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_PLACEHOLDER = re.compile(
    r"""
      \$\{ | \$\( | \{\{ | ^\$[A-Za-z_]\w*$ | ^<.*>$
    | %(?![0-9A-F]{2}(?:%|[^A-Z_%]))[A-Z_]\w*%   # %NAME%, but not a URL's %C3%A9
    | (?:^|/)undefined(?:$|[/:]) | ^(?:null|none|nil)$
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Unset(Exception):
    pass


def expand(text: str, environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """The text with its variables filled in once, and where each value came from."""
    origins = []

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is not None and not environment.get(name):
            origins.append(f"default of ${{{name}}}")
            return str(default)
        if name not in environment:
            raise Unset(f"the environment variable {name} is not set")
        origins.append(f"${{{name}}}")
        return environment[name].strip()

    return _VARIABLE.sub(fill, text), origins


def is_placeholder(text: str) -> bool:
    return not text.strip() or bool(_PLACEHOLDER.search(text.strip()))
