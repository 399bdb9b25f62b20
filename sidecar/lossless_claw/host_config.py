"""OpenClaw's state folder and config file, found and read by its rules, for use outside the host."""

import os
import re
from functools import reduce
from pathlib import Path
from typing import Any

from lossless_claw.errors import ConfigError
from lossless_claw.messages import Json, field

PLUGIN_ID = "lossless-claw"
MOST_INCLUDES = 10  # one inside another
_VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")


def _path(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable, "").strip() or default).expanduser()


def state_dir() -> Path:
    return _path("OPENCLAW_STATE_DIR", _path("OPENCLAW_HOME", Path("~")) / ".openclaw")


def _merged(base: Any, more: Any) -> Any:
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {name: _merged(base.get(name), value) for name, value in more.items()}
    return base + more if isinstance(base, list) and isinstance(more, list) else more


def _resolved(value: Any, folder: Path, depth: int) -> Any:
    """With `$include` and `${VARIABLE}` filled in. A variable that is not set stays as it is written."""
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: match[0][1:] if match[1] else os.environ.get(match[2]) or match[0], value)
    if isinstance(value, list):
        return [_resolved(item, folder, depth) for item in value]
    if not isinstance(value, dict):
        return value
    names = value.get("$include", [])
    included = [_read(folder / name, depth + 1) for name in (names if isinstance(names, list) else [names])]
    own = {name: _resolved(item, folder, depth) for name, item in value.items() if name != "$include"}
    return reduce(_merged, [*included, own] if own or not included else included)


def _set_variables(block: Json) -> None:
    for name, value in (block | (block.get("vars") or {})).items():
        if isinstance(value, str):
            os.environ.setdefault(name, value)


def _read(path: Path, depth: int) -> Any:
    import pyjson5

    try:
        if depth > MOST_INCLUDES:
            raise ValueError(f"it is included more than {MOST_INCLUDES} deep")
        value = pyjson5.decode(path.read_text("utf-8-sig"))
        if not depth:
            _set_variables(dict(value).get("env") or {})
        return _resolved(value, path.parent, depth)
    except (pyjson5.Json5Exception, ValueError, TypeError, OSError) as error:
        reason = getattr(error, "message", error)
        raise ConfigError(f"Cannot read {path}: {reason}. Check it with `openclaw config validate`.") from None


def read_host_config() -> Json:
    """Also take on the variables that the gateway gets from its `.env` file and its config."""
    if (variables := state_dir() / ".env").exists():
        from dotenv import load_dotenv

        load_dotenv(variables, interpolate=False, encoding="utf-8-sig")
    path = _path("OPENCLAW_CONFIG_PATH", state_dir() / "openclaw.json")
    return dict(_read(path, 0)) if path.exists() else {}


def plugin_entry(host_config: Json) -> Json:
    return field(host_config, "plugins", "entries", PLUGIN_ID) or {}
