"""Write the bridge's manifest and tool schemas from the Python definitions. A test fails when they are out of date."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from lossless_claw import __version__, config
from lossless_claw.host_config import PLUGIN_ID
from lossless_claw.recall.requests import TOOLS

ROOT = Path(__file__).resolve().parents[1]
ABOUT = "Keeps every message, summarises old ones, and gives the exact words back"


def tools() -> list[dict[str, Any]]:
    made = []
    for name, request in TOOLS.items():
        schema = msgspec.json.schema(request)["$defs"][request.__name__]
        properties = {
            key: {"type": "string"} | {word: value for word, value in spec.items() if word != "default"}
            for key, spec in schema["properties"].items()
        }
        parameters = {"type": "object", "properties": properties, "required": schema["required"]}
        made.append({"name": name, "description": " ".join(schema["description"].split()), "parameters": parameters})
    return made


def manifest() -> dict[str, Any]:
    """The schema has no types or defaults: one bad value would make OpenClaw refuse its whole config, and stop."""
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| `LCM_\w+` \| (.+?) \| (.+) \|$", (ROOT / "docs/settings.md").read_text("utf-8")
    )
    meanings = {key: f"{meaning} Default: {default}.".replace("`", "") for key, default, meaning in rows}
    keys = [spec.encode_name for spec in msgspec.structs.fields(config.Settings)]
    return {
        "id": PLUGIN_ID,
        "name": "Lossless Claw",
        "description": ABOUT,
        "version": __version__,
        "kind": "context-engine",
        "activation": {"onStartup": True, "onCommands": ["lcm"]},
        "skills": ["skills/lossless-recall"],
        "contracts": {"tools": list(TOOLS)},
        "toolMetadata": {name: {"profiles": ["coding", "messaging", "full"], "replaySafe": True} for name in TOOLS},
        "commandAliases": [
            {"name": name, "kind": "runtime-slash", "cliCommand": "lcm"} for name in ("lcm", "lossless")
        ],
        "configSchema": {
            "type": "object",
            "additionalProperties": True,
            "properties": {key: {"description": meanings[key]} for key in keys},
        },
    }


def generated() -> dict[Path, str]:
    made = {"tools.json": tools(), "openclaw.plugin.json": manifest()}
    return {ROOT / "node-bridge" / name: json.dumps(data, indent=2) + "\n" for name, data in made.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
