"""Linking the plugin into OpenClaw, for a package that was installed with pip, pipx or uv."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import lossless_claw
from lossless_claw.config import PLUGIN_ID
from lossless_claw.errors import LcmError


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


def link(state: Path) -> list[str]:
    """Return what was done."""
    folder = shipped("node-bridge")
    if (folder / "index.ts").stat().st_nlink > 1:  # uv hard-links what it installs, and OpenClaw refuses such files
        shutil.rmtree(copy := state / "lossless-claw" / "node-bridge", ignore_errors=True)
        folder = Path(shutil.copytree(folder, copy))
    known = _openclaw("plugins", "install", "--help").stdout
    _must(
        "plugins",
        "install",
        "--link",
        str(folder),
        *(["--force", "--accept-capabilities"] if "--accept-cap" in known else []),
    )
    _must("config", "set", f"plugins.entries.{PLUGIN_ID}.config.python", json.dumps(sys.executable))
    _must("config", "set", "plugins.slots.contextEngine", PLUGIN_ID)
    precheck = not _openclaw("config", "set", "agents.defaults.compaction.midTurnPrecheck.enabled", "true").returncode
    return [
        f"Linked {folder}, which will run on {sys.executable}.",
        "Turned on midTurnPrecheck, for long turns." if precheck else "This OpenClaw has no midTurnPrecheck.",
        "Restart the gateway, then run `lcm doctor`.",
    ]
