"""From a model's name to the way it is called: through litellm with a key, or else through the host."""

from dataclasses import dataclass, field
from pathlib import Path

from lossless_claw import messages
from lossless_claw.config import Fallback, Settings
from lossless_claw.errors import ConfigError
from lossless_claw.host_config import PLUGIN_ID, plugin_entry
from lossless_claw.messages import Json
from lossless_claw.models.host import FileHost, Host

# The host's API kinds and built-in providers, under litellm's names.
_APIS = {
    "openai-completions": "openai",
    "openai-responses": "openai/responses",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "gemini",
    "ollama": "ollama_chat",
}
PROVIDERS = {"google": "gemini", "ollama": "ollama_chat"} | {
    name: name for name in ("anthropic", "openai", "gemini", "openrouter", "groq", "mistral", "xai", "deepseek")
}
# Before any other slash stands the owner of a model on Hugging Face.
_EMBEDDERS = {*PROVIDERS, "azure", "bedrock", "cohere", "fireworks_ai", "hosted_vllm", "huggingface", "infinity"}
_EMBEDDERS |= {"jina_ai", "lm_studio", "nebius", "nvidia_nim", "together_ai", "vertex_ai", "voyage", "watsonx"}


@dataclass(frozen=True)
class Route:
    name: str  # provider/model
    window: int
    reasoning: bool = False
    litellm: Json | None = field(default=None, repr=False)  # its arguments, the key among them; None for the host
    is_default: bool = False  # the host calls its default model without leave to override
    prices: Json = field(default_factory=dict)  # per million tokens, from the host's config


def providers_in(config: Json) -> dict[str, Json]:
    return messages.field(config, "models", "providers") or {}


def _primary(choice: object) -> str:
    return choice if isinstance(choice, str) else messages.field(choice, "primary") or ""


def default_model(config: Json) -> str:
    return config.get("defaultModel") or _primary(messages.field(config, "agents", "defaults", "model"))


def candidates(purpose: str, settings: Settings, config: Json, session_model: str) -> list[tuple[str, str]]:
    """Name and provider of the one chosen model, then of the operator's fallbacks. Nothing else is ever tried."""
    preferred = [
        (settings.expansion_model if purpose == "answer" else "", settings.expansion_provider),
        (settings.summary_model, settings.summary_provider),
        (_primary(messages.field(config, "agents", "defaults", "compaction", "model")), ""),
        (session_model, ""),
    ]
    fallbacks = [f"{f.provider}/{f.model}" if isinstance(f, Fallback) else f for f in settings.fallback_providers]
    return [choice for choice in preferred if choice[0]][:1] + [(name, "") for name in fallbacks]


def known_names(config: Json) -> list[str]:
    providers = providers_in(config).items()
    defined = [f"{owner}/{model.get('id')}" for owner, entry in providers for model in entry.get("models") or []]
    listed = messages.field(config, "agents", "defaults", "models") or {}
    return list(dict.fromkeys([*defined, *listed, *filter(None, [default_model(config)])]))


def full_name(name: str, provider: str, config: Json) -> str:
    """Resolve an alias or a bare model id to provider/model."""
    listed = messages.field(config, "agents", "defaults", "models") or {}
    aliases = {str(alias).lower(): ref for ref, entry in listed.items() if (alias := messages.field(entry, "alias"))}
    providers, known = providers_in(config), known_names(config)
    name = aliases.get(name.lower(), name)
    if provider and ("/" not in name or f"{provider}/{name}" in known):
        name = f"{provider}/{name}"
    same_id = [ref for ref in known if ref.partition("/")[2] == name]
    if name not in known and len(same_id) == 1 and name.partition("/")[0] not in {*PROVIDERS, *providers}:
        return same_id[0]
    owner = name.partition("/")[0]
    unlisted = owner not in PROVIDERS and messages.field(providers, owner, "models") and name not in known
    if known and ("/" not in name or unlisted):
        raise ConfigError(f"Model not found: {name}. Known names: {', '.join([*aliases, *known])}.")
    return name


def _check_allowed(name: str, config: Json) -> None:
    for policy in ("allowedModels", "allowedCompletionModels"):
        allowed = messages.field(plugin_entry(config), "llm", policy)
        if allowed is not None and not {name, "*", f"{name.partition('/')[0]}/*"} & set(allowed):
            raise ConfigError(f"The model {name} is not in plugins.entries.{PLUGIN_ID}.llm.{policy}. Add it there.")


def _arguments(prefix: str, model: str, entry: Json, key: str | None) -> Json:
    """litellm's arguments for a provider as the host has it configured."""
    arguments: Json = {"model": f"{prefix}/{model}", "api_key": key}
    if base := str(entry.get("baseUrl") or "").rstrip("/"):
        base = base.removesuffix("/v1") if prefix.startswith(("anthropic", "ollama")) else base
        base += "/v1beta" if base.endswith("generativelanguage.googleapis.com") else ""
        arguments |= {"api_base": base, "api_key": key or "none"}  # or this server would be sent OPENAI_API_KEY
    headers = (entry.get("headers") or {}) | (messages.field(entry, "request", "headers") or {})
    headers |= {"Authorization": f"Bearer {key}"} if key and entry.get("authHeader") else {}
    if headers := {name: value for name, value in headers.items() if isinstance(value, str)}:
        arguments["extra_headers"] = headers
    return arguments | ({"store": False} if prefix == "openai/responses" else {})  # or the provider keeps a copy


def _has_own_transport(entry: Json) -> bool:
    """A proxy, TLS settings or a way of sending the key, which only the host applies."""
    return bool({"auth", "proxy", "tls"} & set(entry.get("request") or ()))


async def resolve(name: str, provider: str, host: Host, config: Json) -> Route:
    name = full_name(name, provider, config)
    _check_allowed(name, config)
    owner, _, model = name.partition("/")
    entry = providers_in(config).get(owner) or {}
    entry = entry | next((item for item in entry.get("models") or [] if item.get("id") == model), {})
    api, base = entry.get("api"), entry.get("baseUrl")
    prefix = _APIS.get(api) if api else PROVIDERS.get(owner) or ("openai" if base else None)
    login, outside = await host.login(owner), isinstance(host, FileHost)
    usable = login.get("mode") == "api-key" or (not login.get("apiKey") and (base or outside))
    arguments: Json | None = {"model": name} if outside and not entry else None
    if prefix and usable and not _has_own_transport(entry):
        arguments = _arguments(prefix, model, entry, login.get("apiKey"))
    window = entry.get("contextTokens") or entry.get("contextWindow") or (8192 if owner == "ollama" else 128_000)
    is_default = name == default_model(config)
    return Route(name, window, bool(entry.get("reasoning")), arguments, is_default, entry.get("cost") or {})


async def for_embedding(name: str, host: Host) -> Route:
    """Without litellm's arguments for a local model: a folder, or a name on Hugging Face."""
    owner, model = name.split("/", 1) if "/" in name else ("openai", name)
    entry = providers_in(await host.config()).get(owner) or {}
    if Path(name).is_dir() or not (entry or owner in _EMBEDDERS):
        return Route(name, 0)
    if messages.field(entry, "request", "proxy"):
        raise ConfigError(f"cannot be called through the proxy that is set for {owner}")
    prefix = "ollama" if entry.get("api") == "ollama" else owner if owner in _EMBEDDERS else "openai"
    key = (await host.login(owner)).get("apiKey")
    return Route(name, 0, litellm=_arguments({"google": "gemini"}.get(prefix, prefix), model, entry, key))
