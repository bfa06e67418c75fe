"""A model's settings, from the configuration file and the environment."""

import math
import re
from collections.abc import Mapping
from typing import Any, cast

import attrs

from appliance.domain.errors import ConfigurationError
from appliance.domain.usage import Price
from appliance.models.endpoint import ROUTES, VENDOR_HOSTS, Endpoint, Provider, endpoint_for, provider_of, vendor_of

# Replacing one of these would change the conversation, or spend more than was reserved.
_RESERVED_FIELDS = (
    *("model", "messages", "system", "input", "instructions", "previous_response_id", "tools", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]([ -~]*[!-~])?)?")

NO_MODEL = """No model is set. Set one of:
  LINGXI_MODEL=gpt-5 and OPENAI_API_KEY
  LINGXI_MODEL=claude-sonnet-4-5 and ANTHROPIC_API_KEY
  LINGXI_MODEL=NAME and LINGXI_MODEL_BASE_URL=http://localhost:8080/v1 for an OpenAI-compatible server,
    with LINGXI_MODEL_API_KEY if it needs a key"""


@attrs.frozen
class ModelSettings:
    name: str
    provider: Provider = "openai"
    base_url: str | None = None
    api_key: str | None = attrs.field(default=None, repr=False)
    max_output_tokens: int | None = None
    context_window: int | None = None
    price: Price | None = None
    concurrency: int | None = None
    # The variable that holds the key, so that the file need not.
    api_key_env: str | None = None
    # In seconds. A reasoning model can be silent for minutes before its first token.
    connect_timeout: float = 10.0
    progress_timeout: float = 300.0
    total_timeout: float = 1800.0
    extra_body: dict[str, Any] = attrs.Factory(dict)
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    # Whether the model takes images. If unset, they are sent until the provider says that it does not.
    images: bool | None = None

    @property
    def endpoint(self) -> Endpoint:
        return endpoint_for(self.provider, self.base_url)

    @property
    def vendor(self) -> str:
        """Whose API the server speaks."""
        return vendor_of(self.provider)

    def __attrs_post_init__(self) -> None:
        _require(self.name.strip(), "name (LINGXI_MODEL)", "must not be empty")
        _require(
            self.provider in ROUTES,
            "provider (LINGXI_MODEL_PROVIDER)",
            f"must be openai, openai-responses or anthropic, not {self.provider!r}",
        )
        endpoint_for(self.provider, self.base_url)
        _require(
            _HEADER_VALUE.fullmatch(self.api_key or ""),
            "api_key (LINGXI_MODEL_API_KEY)",
            "must be printable ASCII with no space around it",
        )
        for setting in ("max_output_tokens", "context_window", "concurrency"):
            count = getattr(self, setting)
            _require(count is None or count >= 1, setting, "must be at least 1")
        for setting in ("connect_timeout", "progress_timeout", "total_timeout"):
            _require(0 < getattr(self, setting) < math.inf, setting, "must be a positive number of seconds")
        if self.max_output_tokens and self.context_window:
            fits = self.max_output_tokens < self.context_window
            _require(fits, "max_output_tokens", "must be less than context_window")
        for part, rate in attrs.asdict(self.price).items() if self.price else ():
            _require(rate is None or 0 <= rate < math.inf, f"price.{part}", "must be zero or more")
        for field in _RESERVED_FIELDS:
            remedy = ": use max_output_tokens" if field.startswith("max_") else ""
            _require(field not in self.extra_body, "extra_body", f"must not set {field}{remedy}")
        for name, value in self.headers.items():
            valid = _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)
            _require(valid, "headers", f"holds {name!r}, which is not a valid HTTP header")


def settings_from_environment(environ: Mapping[str, str], base: ModelSettings | None = None) -> ModelSettings:
    """The default model: the LINGXI_MODEL variables over `base`, which is from the configuration file."""
    name = _read(environ, "LINGXI_MODEL") or (base.name if base else None)
    if name is None:
        raise ConfigurationError(NO_MODEL)
    base = base or ModelSettings(name)
    typed_url = _read(environ, "LINGXI_MODEL_BASE_URL")
    base_url = typed_url or base.base_url
    provider = cast(Provider | None, (_read(environ, "LINGXI_MODEL_PROVIDER") or "").lower())
    provider = provider or _infer_provider(name, base_url, base.provider, environ)
    settings = attrs.evolve(base, name=name, provider=provider, base_url=base_url)
    if name != base.name:
        # They describe the other model.
        settings = attrs.evolve(settings, price=None, context_window=None, images=None)
    intended = endpoint_for(_infer_provider(base.name, base.base_url, base.provider, environ), base.base_url)
    if settings.endpoint.server not in (base.endpoint.server, intended.server):
        # They were paired with the other server.
        settings = attrs.evolve(settings, api_key=None, api_key_env=None, headers={})
    if key := _read(environ, "LINGXI_MODEL_API_KEY"):
        return attrs.evolve(settings, api_key=key)
    return _with_key(settings, environ, paired=typed_url is not None)


def with_environment_key(environ: Mapping[str, str], settings: ModelSettings) -> ModelSettings:
    """Complete a further model of the configuration file, which the LINGXI_MODEL variables do not touch."""
    provider = _infer_provider(settings.name, settings.base_url, settings.provider, environ)
    return _with_key(attrs.evolve(settings, provider=provider), environ, paired=False)


def _infer_provider(name: str, url: str | None, configured: Provider, environ: Mapping[str, str]) -> Provider:
    claude = name.lower().startswith("claude-")
    if url is None:
        misplaced = configured == "anthropic" and re.match(r"gpt-|o\d", name)
        return "anthropic" if claude else "openai" if misplaced else configured
    if claude and _read(environ, "ANTHROPIC_API_KEY") and not _read(environ, "OPENAI_API_KEY"):
        configured = "anthropic" if url == _read(environ, "LINGXI_MODEL_BASE_URL") else configured
    return provider_of(url) or configured


def _with_key(settings: ModelSettings, environ: Mapping[str, str], *, paired: bool) -> ModelSettings:
    """`paired` says that the user named the server in this environment, beside any vendor key in it."""
    if settings.api_key:
        return settings
    if settings.api_key_env:
        key = _read(environ, settings.api_key_env)
        _require(key, "api_key_env", f"of {settings.name} names a variable that is not set")
        return attrs.evolve(settings, api_key=key)
    if settings.base_url is None and (sdk_url := _read(environ, f"{settings.vendor.upper()}_BASE_URL")):
        # As in the vendors' SDKs. The key beside this variable may not be the vendor's at all.
        settings, paired = attrs.evolve(settings, base_url=sdk_url), True
    vendor = next((vendor for vendor, host in VENDOR_HOSTS.items() if host == settings.endpoint.host), None)
    variable = f"{(vendor or settings.vendor).upper()}_API_KEY"
    key = _read(environ, variable) if vendor or paired else None
    if vendor and not key and not settings.headers:
        raise ConfigurationError(
            f"The model {settings.name} at {settings.endpoint.host} needs a key: set {variable} or "
            "LINGXI_MODEL_API_KEY. For another server, set LINGXI_MODEL_BASE_URL."
        )
    return attrs.evolve(settings, api_key=key)


def _read(environ: Mapping[str, str], variable: str) -> str | None:
    return environ.get(variable, "").strip() or None


def _require(holds: object, setting: str, rule: str) -> None:
    if not holds:
        raise ConfigurationError(f"The model setting {setting} {rule}.")
