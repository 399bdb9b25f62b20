"""Linking the plugin into OpenClaw, for a package that was installed with pip, pipx or uv."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import lossless_claw
from lossless_claw.errors import LcmError
from lossless_claw.host_config import PLUGIN_ID, read_host_config
from lossless_claw.messages import field


def shipped(name: str) -> Path:
    """A folder that comes with the package: inside a wheel, or at the top of a checkout."""
    package = Path(lossless_claw.__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parents[1]) / name


def _openclaw(*arguments: str) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("openclaw")):
        raise LcmError("`openclaw` is not on PATH. Install OpenClaw, or add its folder to PATH, and run this again.")
    return subprocess.run([program, *arguments], capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL)


def _must(*arguments: str) -> None:
    done = _openclaw(*arguments)
    if done.returncode:
        raise LcmError(f"`openclaw {' '.join(arguments)}` failed:\n{(done.stderr or done.stdout).strip()[-1500:]}")


def _is_this_plugin(folder: Path) -> bool:
    """Or was, before it was moved or uninstalled."""
    manifest = folder / "openclaw.plugin.json"
    return (
        json.loads(manifest.read_bytes()).get("id") == PLUGIN_ID if manifest.exists() else folder.name == "node-bridge"
    )


def _install(folder: Path, state: Path) -> Path:
    """Return the folder that OpenClaw will load."""
    if ((copied := state / "extensions" / PLUGIN_ID) / "python.ts").exists():  # it was installed without --link
        return Path(shutil.copytree(folder, copied, dirs_exist_ok=True))
    if (folder / "index.ts").stat().st_nlink > 1:  # uv hard-links what it installs, and OpenClaw refuses such files
        folder = Path(shutil.copytree(folder, state / PLUGIN_ID / "node-bridge", dirs_exist_ok=True))
    linked = field(read_host_config(), "plugins", "load", "paths") or []
    others = [path for path in linked if Path(path) == folder or not _is_this_plugin(Path(path).expanduser())]
    if others != linked:  # an earlier link would win over this one
        _must("config", "set", "plugins.load.paths", json.dumps(others))
    asks = "--accept-capabilities" in _openclaw("plugins", "install", "--help").stdout
    _must("plugins", "install", "--link", str(folder), *(["--force", "--accept-capabilities"] if asks else []))
    return folder


def link(state: Path) -> list[str]:
    """Return what was done."""
    folder, python = _install(shipped("node-bridge"), state), f"plugins.entries.{PLUGIN_ID}.config.python"
    if (folder.parent / "scripts" / "environment.py").exists():  # a checkout keeps its own environment up to date
        _openclaw("config", "unset", python)
    else:
        _must("config", "set", python, json.dumps(sys.executable))
    _must("plugins", "enable", PLUGIN_ID)  # uninstalling another plugin of this id leaves it disabled
    _must("config", "set", "plugins.slots.contextEngine", PLUGIN_ID)
    precheck = not _openclaw("config", "set", "agents.defaults.compaction.midTurnPrecheck.enabled", "true").returncode
    return [
        f"OpenClaw will load {folder}.",
        "Turned on midTurnPrecheck, for long turns." if precheck else "This OpenClaw has no midTurnPrecheck.",
        "Restart the gateway, then send the agent `/lcm doctor`.",
    ]
