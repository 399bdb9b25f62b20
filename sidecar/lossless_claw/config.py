"""Settings: the environment, then the plugin's config, then the default."""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct, field

from lossless_claw.errors import ConfigError

Share = Annotated[float, Meta(gt=0, le=1, description="a number above 0, up to 1")]
Count = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
Positive = Annotated[int, Meta(ge=1, description="a whole number, 1 or more")]
Tokens = Annotated[int, Meta(ge=50, description="a whole number, 50 or more")]
Depth = Annotated[int, Meta(ge=-1, description="a whole number, -1 or more")]
Text = Annotated[str, Meta(description="text")]
Switch = Annotated[bool, Meta(description="true or false")]
Names = Annotated[list[str], Meta(description="a list of names, or names with commas between")]
RecallScope = Annotated[Literal["owner", "session", "agent", "all"], Meta(description="owner, session, agent or all")]


class Match(Struct, rename="camel", forbid_unknown_fields=True):
    model: str = ""
    session_pattern: str = ""
    model_context_window_min: int = 0
    model_context_window_max: int = 0


class Override(Struct, rename="camel"):
    match: Match
    context_threshold: Share
    fresh_tail_count: Count | None = None
    leaf_chunk_tokens: Tokens | None = None


class Fallback(Struct):
    provider: str
    model: str


class Settings(Struct, rename="camel", frozen=True):
    enabled: Switch = True
    database_path: Text = ""
    python: Text = ""
    timezone: Text = ""
    context_threshold: Share = 0.75
    context_threshold_overrides: Annotated[list[Override], Meta(description="a list of {match, contextThreshold}")] = []
    fresh_tail_count: Count = 32
    fresh_tail_max_tokens: Count = 0
    max_assembly_token_budget: Count = 0
    large_file_threshold_tokens: Tokens = 25_000
    new_session_retain_depth: Depth | None = None
    incremental_max_depth: Depth = -1
    leaf_chunk_tokens: Tokens = 20_000
    leaf_target_tokens: Tokens = 1200
    condensed_target_tokens: Tokens = 1500
    summary_model: Text = ""
    summary_provider: Text = ""
    fallback_providers: Annotated[list[Fallback | str], Meta(description="a list of provider/model")] = []
    custom_instructions: Text = ""
    summary_timeout_ms: Positive = 60_000
    daily_token_cap: Count = 2_000_000
    strip_injected_context_tags: Names = field(
        default_factory=lambda: ["active_memory_plugin", "relevant-memories", "relevant_memories", "hindsight_memories"]
    )
    auto_recall: Switch = True
    recall_scope: RecallScope = "owner"
    max_expand_tokens: Tokens = 12_000
    expansion_model: Text = ""
    expansion_provider: Text = ""
    delegation_timeout_ms: Positive = 45_000
    embedding_model: Text = ""
    ignore_session_patterns: Names = []
    stateless_session_patterns: Names = []
    skip_stateless_sessions: Switch = True
    retention_days: Count = 0
    large_files_dir: Text = ""

    @property
    def zone(self) -> tzinfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    def is_stateless(self, key: str) -> bool:
        return self.skip_stateless_sessions and matches(key, self.stateless_session_patterns)

    def stores(self, key: str) -> bool:
        """Whether a session with this key is recorded at all."""
        left_out = _INCOGNITO.match(key) or matches(key, self.ignore_session_patterns) or self.is_stateless(key)
        return self.enabled and not left_out

    def overridden(self, key: str, model: str, window: int) -> "Settings":
        """Apply the best of `contextThresholdOverrides`: a model outranks a pattern, which outranks a window."""
        rules = [
            rule
            for rule in self.context_threshold_overrides
            if rule.match.model in ("", model, model.partition("/")[2])
            and matches(key, [rule.match.session_pattern or "**"])
            and rule.match.model_context_window_min <= window <= (rule.match.model_context_window_max or window)
        ]
        if not rules:
            return self
        best = max(rules, key=lambda rule: [bool(part) for part in msgspec.structs.astuple(rule.match)])
        given = {name: value for name, value in msgspec.structs.asdict(best).items() if value is not None}
        del given["match"]
        return msgspec.structs.replace(self, **given)


_INCOGNITO = re.compile(r"\s*agent:[^:]+:[^:]+:incognito-", re.IGNORECASE)
# The TypeScript plugin's second names. As there, `dbPath` and `sweepMaxDepth` win when both names are set.
ALIASES = {
    "databasePath": ["dbPath", "databasePath"],
    "incrementalMaxDepth": ["sweepMaxDepth", "incrementalMaxDepth"],
    "largeFileThresholdTokens": ["largeFileThresholdTokens", "largeFileTokenThreshold"],
}


@cache
def _glob(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*\*", ".*").replace(r"\*", "[^:]*"), re.DOTALL)


def matches(key: str, patterns: Iterable[str]) -> bool:
    """Session-key globs: `*` stops at a colon, `**` does not."""
    return any(_glob(pattern).fullmatch(key) for pattern in patterns)


def variable(key: str) -> str:
    return "LCM_" + re.sub("(?=[A-Z])", "_", key).upper()


def _convert(name: str, value: Any, kind: Any) -> Any:
    given = value
    try:
        if isinstance(value, str) and kind is not Text:
            value = value.strip()
            if "list[" in str(kind):
                parts = [part.strip() for part in re.split("[,，]", value) if part.strip()]
                value = msgspec.json.decode(value) if value.startswith("[") else parts
            elif kind is Switch:
                value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
        return msgspec.convert(value, kind, strict=False)
    except msgspec.MsgspecError as error:
        annotated = kind if hasattr(kind, "__metadata__") else get_args(kind)[0]
        where = f" ({error})" if "$" in str(error) else ""
        allowed = annotated.__metadata__[0].description
        raise ConfigError(f"The setting {name} is {given!r}{where}. It must be {allowed}.") from None


def load(config: Mapping[str, Any], env: Mapping[str, str] = os.environ) -> tuple[Settings, list[str]]:
    """The settings, and the names in `config` or `env` that have no effect."""
    values, known = {}, set()
    for spec in msgspec.structs.fields(Settings):
        keys = ALIASES.get(spec.encode_name, [spec.encode_name])
        given = [(name, env.get(name)) for name in map(variable, keys)] + [(key, config.get(key)) for key in keys]
        known |= {name for name, _ in given}
        empty_counts = spec.name == "strip_injected_context_tags"
        for name, value in given:
            if value is not None and (value != "" or empty_counts):
                values[spec.name] = _convert(name, value, spec.type)
                break
    settings = Settings(**values)
    try:
        _ = settings.zone
    except (KeyError, ValueError, OSError):
        raise ConfigError(
            f"The setting timezone is {settings.timezone!r}. It must be a name like Asia/Tokyo."
        ) from None
    return settings, [name for name in (*config, *(n for n in env if n.startswith("LCM_"))) if name not in known]


def database_path(settings: Settings, state: Path) -> Path:
    return Path(settings.database_path).expanduser().absolute() if settings.database_path else state / "lcm.db"
