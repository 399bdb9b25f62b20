"""The manual, the manifest and the code agree."""

import json
import re
import runpy

import msgspec

from gateway import ROOT
from lossless_claw import __version__, config
from lossless_claw.cli.app import app
from lossless_claw.rpc import server


def page(name):
    return (ROOT / name).read_text("utf-8")


def test_the_settings_page_has_each_setting_with_its_variable_and_default():
    rows = re.findall(r"(?m)^\| `(\w+)` \| `(LCM_\w+)` \| (.+?) \|", page("docs/settings.md"))
    defaults = msgspec.to_builtins(config.Settings())
    assert sorted(key for key, _, _ in rows) == sorted(defaults)
    for key, variable, default in rows:
        assert variable in map(config.variable, config.ALIASES.get(key, [key]))
        assert not isinstance(defaults[key], int | float) or default.split(",")[0] == json.dumps(defaults[key])


def test_the_manifest_and_the_tool_schemas_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "scripts/generate.py"))["generated"]().items():
        assert path.read_text("utf-8") == text, "run scripts/generate.py"
    assert json.loads(page("node-bridge/package.json"))["version"] == __version__


def test_every_command_is_documented_and_has_an_example():
    commands = app.commands
    assert set(re.findall(r"(?m)^\| `lcm (\w+)", page("docs/cli.md"))) == set(commands)
    assert all(f"lcm {name}" in command.epilog for name, command in commands.items())


def test_every_rpc_method_is_documented():
    methods = re.findall(r'"(\w+)": (?:lambda|self\._)', page(server.__file__))
    assert len(methods) > 10 and all(f"`{method}`" in page("docs/protocol.md") for method in methods)


def test_links_between_pages_lead_somewhere():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", path.read_text("utf-8")):
            assert (path.parent / target).exists(), f"{path.name}: {target}"
