"""The wheel, installed outside the checkout, through to a recalled fact in the real gateway."""

import os
import subprocess
import sys
from pathlib import Path

from gateway import ROOT, OpenClaw


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_sets_itself_up_and_recalls_a_fact(tmp_path, provider):
    place = tmp_path / "安装 目录"
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", place)
    run(
        place / "bin/python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        *tmp_path.glob("*.whl"),
        "-c",
        ROOT / "requirements.lock",
    )
    host = OpenClaw(tmp_path / "home", provider)
    env = host.env | {"PATH": os.pathsep.join([host.env["PATH"], str(ROOT / "tests/host/node_modules/.bin")])}

    def lcm(*arguments):
        return run(place / "bin/lcm", *arguments, env=env, cwd=tmp_path)

    assert "7741-HERON" in lcm("replay")
    assert Path(lcm("setup", "--print-plugin-path").strip()).is_relative_to(place)
    lcm("setup")
    host.start()
    try:
        host.chat("agent:main:main", "The boat is called Kittiwake.")
        host.chat("agent:main:main", 'look\n@@tool lcm_grep {"pattern": "what is the boat called?"}')
        assert "The boat is called Kittiwake." in host.last.results[0]
        assert "FAIL" not in lcm("doctor")
    finally:
        host.stop()
