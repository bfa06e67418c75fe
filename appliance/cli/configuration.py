"""Settings: from flags, then LINGXI_* variables, then the TOML file."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import attrs
import msgspec
import platformdirs

from appliance.control.courier import Retries
from appliance.control.memory_access import DEFAULT_CORE_TOKENS
from appliance.control.plane import default_data_folder
from appliance.control.validation import parse, read_toml
from appliance.control.webhooks import Webhook
from appliance.domain.agents import Agent, Tenant
from appliance.domain.errors import ApplianceError, ConfigurationError
from appliance.domain.teams import Role
from appliance.models.settings import ModelSettings, settings_from_environment, with_environment_key
from appliance.sandbox import SandboxSettings
from appliance.server.gateway.offer import GatewaySettings, Offer, make_offer
from appliance.server.settings import ServerSettings
from appliance.storage.database import sqlite_path
from appliance.tools.mcp import McpServer
from appliance.tools.web import FetchSettings
from appliance.worker.equipment import DEFAULT_MODEL, FALLBACK_MODEL
from appliance.worker.policy import Limits
from appliance.worker.pool import DEFAULT_CONCURRENCY

# They belong to the sandbox as a whole, so a workspace's own would have no effect.
_SHARED_SANDBOX_KEYS = ("jobs", "jobs_per_owner", "kernels", "kernel_idle_seconds", "interrupt_seconds", "bubblewrap")


@attrs.frozen(kw_only=True)
class StorageSettings:
    data: str | None = None
    database: str | None = attrs.field(default=None, repr=False)
    homes: str | None = None


@attrs.frozen(kw_only=True)
class ToolSettings:
    # Python files and modules.
    load: tuple[str, ...] = ()
    workspace: str | None = None
    # For the operator. A tenant gets those that its `tools` name.
    builtin: bool = True


@attrs.frozen(kw_only=True)
class WorkerSettings:
    concurrency: Annotated[int, msgspec.Meta(ge=0)] = DEFAULT_CONCURRENCY


@attrs.frozen(kw_only=True)
class MemoryLimits:
    core_tokens: Annotated[int, msgspec.Meta(ge=1)] = DEFAULT_CORE_TOKENS


@attrs.frozen(kw_only=True)
class WebhookSettings:
    url: str = attrs.field(repr=False)
    secret: str | None = attrs.field(default=None, repr=False)
    # The variable that holds the secret, so that the file need not.
    secret_env: str | None = None
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        if (self.secret is None) == (self.secret_env is None):
            raise ConfigurationError("a webhook needs either secret or secret_env")

    def webhook(self, environ: Mapping[str, str]) -> Webhook:
        if (secret := environ.get(self.secret_env) if self.secret_env else self.secret) is None:
            raise ConfigurationError(f"a webhook's secret_env names {self.secret_env}, which is not set")
        return Webhook(self.url, secret, self.name)


@attrs.frozen(kw_only=True)
class Settings:
    """The shape of the file."""

    server: ServerSettings = attrs.Factory(ServerSettings)
    storage: StorageSettings = attrs.Factory(StorageSettings)
    tools: ToolSettings = attrs.Factory(ToolSettings)
    workers: WorkerSettings = attrs.Factory(WorkerSettings)
    model: ModelSettings | None = None
    fallback: ModelSettings | None = None
    models: dict[str, ModelSettings] = attrs.Factory(dict)
    gateway: GatewaySettings = attrs.Factory(GatewaySettings)
    agents: dict[str, Agent] = attrs.Factory(dict)
    roles: dict[str, Role] = attrs.Factory(dict)
    tenants: dict[str, Tenant] = attrs.Factory(dict)
    limits: Limits = attrs.Factory(Limits)
    memory: MemoryLimits = attrs.Factory(MemoryLimits)
    sandbox: SandboxSettings = attrs.Factory(SandboxSettings)
    # By host folder. Once loaded, each includes `sandbox`.
    workspaces: dict[str, SandboxSettings] = attrs.Factory(dict)
    fetch: FetchSettings = attrs.Factory(FetchSettings)
    mcp: dict[str, McpServer] = attrs.Factory(dict)
    webhooks: tuple[WebhookSettings, ...] = ()
    delivery: Retries = attrs.Factory(Retries)

    def __attrs_post_init__(self) -> None:
        for name, table in ((DEFAULT_MODEL, "model"), (FALLBACK_MODEL, "fallback")):
            if name in self.models:
                raise ConfigurationError(f"`models.{name}` is the name of the table [{table}]: write it there")


def _path(path: str, base: Path) -> str:
    return os.path.abspath(base / os.path.expanduser(path))


def _database(url: str, base: Path) -> str:
    return f"sqlite:///{_path(url.removeprefix('sqlite:///'), base)}" if sqlite_path(url) else url


def _tools(sources: tuple[str, ...], base: Path) -> tuple[str, ...]:
    return tuple(_path(source, base) if source.endswith(".py") or "/" in source else source for source in sources)


@attrs.frozen
class _Key:
    """A key of the file that the variable LINGXI_<NAME> and, if a command has it, the flag --<name> override."""

    table: str
    key: str
    # Makes the paths in a value absolute.
    anchor: Callable[[Any, Path], Any] | None = None
    # Its variable holds items between commas.
    is_list: bool = False


_KEYS = {
    "host": _Key("server", "host"),
    "port": _Key("server", "port"),
    "hardened": _Key("server", "hardened"),
    "allowed_hosts": _Key("server", "allowed_hosts", is_list=True),
    "allowed_origins": _Key("server", "allowed_origins", is_list=True),
    **{name: _Key("server", name, _path) for name in ("tls_cert", "tls_key", "tls_client_ca")},
    "data": _Key("storage", "data", _path),
    "database": _Key("storage", "database", _database),
    "homes": _Key("storage", "homes", _path),
    "tools": _Key("tools", "load", _tools, is_list=True),
    "workspace": _Key("tools", "workspace", _path),
    "builtin_tools": _Key("tools", "builtin"),
    "workers": _Key("workers", "concurrency"),
}
_SWITCH_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


@attrs.frozen
class Configuration:
    settings: Settings
    file: Path | None
    # The flags that were given, by name.
    flags: Mapping[str, Any] = attrs.field(repr=False)
    environ: Mapping[str, str] = attrs.field(repr=False)

    @property
    def data(self) -> Path:
        return Path(self.settings.storage.data or default_data_folder())

    @property
    def database(self) -> str:
        return self.settings.storage.database or f"sqlite:///{self.data / 'appliance.db'}"

    @property
    def database_label(self) -> str:
        """The database without its credentials, which may be in the query too."""
        if file := sqlite_path(self.database):
            return str(file)
        return re.sub(r"://[^/]*@", "://", self.database, count=1).partition("?")[0]

    @property
    def is_production(self) -> bool:
        return self.settings.server.is_hardened or not self.database.startswith("sqlite:")

    @property
    def without_sandbox(self) -> str:
        """What follows if the sandbox does not work."""
        if not self.settings.tools.builtin:
            return "Only a tenant that names a built-in tool would need it."
        if self.is_production:
            return "No code runs, and /health/ready fails."
        return "Each command needs approval, and runs UNSANDBOXED."

    @property
    def private(self) -> list[Path]:
        """What no agent may see: the file, and its folder, where keys are often kept beside it."""
        hidden = [_usual_file().parent]
        if self.file:
            hidden += [self.file, *([] if self._has_other_uses(self.file.parent.resolve()) else [self.file.parent])]
        return [path.resolve() for path in hidden]

    def _has_other_uses(self, folder: Path) -> bool:
        """Hiding a project would refuse its commands, and hiding HOME or /tmp the toolchains there."""
        used = [os.curdir, tempfile.gettempdir(), self.settings.tools.workspace, *self.settings.workspaces]
        is_used = any(os.path.realpath(each) == str(folder) for each in used if each)
        return is_used or Path.home().resolve().is_relative_to(folder) or os.path.exists(folder / ".git")

    @property
    def url(self) -> str | None:
        return self.flags.get("url") or _variable(self.environ, "url")

    @property
    def model_name(self) -> str | None:
        return _variable(self.environ, "model") or (self.settings.model.name if self.settings.model else None)

    @property
    def saved_model(self) -> Path:
        """Where the web page keeps the model of a first run. Any other setting of a model takes its place."""
        return self.data / "model.toml"

    def with_model(self, model: ModelSettings | None) -> "Configuration":
        return attrs.evolve(self, settings=attrs.evolve(self.settings, model=model))

    def models(self) -> dict[str, ModelSettings]:
        """Every model with its key, by the name that agents use. Only a process that executes runs needs them."""
        return {DEFAULT_MODEL: settings_from_environment(self.environ, self.settings.model)} | self._further_models()

    def offer(self) -> Offer:
        """What the gateway serves. It needs no default model."""
        return make_offer(self.models() if self.model_name else self._further_models(), self.settings.gateway.aliases)

    def _further_models(self) -> dict[str, ModelSettings]:
        further = self.settings.models | ({FALLBACK_MODEL: self.settings.fallback} if self.settings.fallback else {})
        return {name: with_environment_key(self.environ, model) for name, model in further.items()}


def load_configuration(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Configuration:
    flags = {name: value for name, value in flags.items() if value not in (None, ())}
    for name in (name for name, value in flags.items() if value == ""):
        raise ConfigurationError(f"--{name} is empty")
    if "model" in flags:
        environ = {**environ, "LINGXI_MODEL": flags["model"]}
    file = _find_file(flags.get("config") or _variable(environ, "config"))
    settings = _read_file(file, environ) if file else Settings()
    for name, key in _KEYS.items():
        table, base = getattr(settings, key.table), Path()
        if name in flags:
            value = _checked(type(table), key, flags[name], f"--{name}")
        elif text := _variable(environ, name):
            items = [item.strip() for item in text.split(",") if item.strip()]
            value = _checked(type(table), key, items if key.is_list else text, f"LINGXI_{name.upper()}")
        else:
            value, base = getattr(table, key.key), file.parent if file else base
        if key.anchor and value:
            value = key.anchor(value, base)
        settings = attrs.evolve(settings, **{key.table: attrs.evolve(table, **{key.key: value})})
    config = Configuration(settings, file, flags, environ)
    if not config.model_name and os.path.exists(config.saved_model):
        return config.with_model(_read_file(config.saved_model, environ).model)
    return config


def _variable(environ: Mapping[str, str], name: str) -> str | None:
    return environ.get(f"LINGXI_{name.upper()}", "").strip() or None


def _checked(table: type, key: _Key, value: Any, source: str) -> Any:
    if isinstance(value, str) and attrs.fields_dict(table)[key.key].type is bool:
        value = _SWITCH_WORDS.get(value.lower(), value)
    try:
        return getattr(parse(table, {key.key: value}, strict=False), key.key)
    except ApplianceError as error:
        raise ConfigurationError(f"{source} cannot be {value!r}: {str(error).partition(' - at ')[0]}") from None


def _find_file(named: str | None) -> Path | None:
    if named:
        return Path(_path(named, Path()))
    return _usual_file() if os.path.exists(_usual_file()) else None


def _usual_file() -> Path:
    return platformdirs.user_config_path("lingxi-appliance", appauthor=False) / "config.toml"


def _read_file(file: Path, environ: Mapping[str, str]) -> Settings:
    document = read_toml(file, "configuration file")
    try:
        if isinstance(model := document.get("model"), dict) and (name := _variable(environ, "model")):
            model.setdefault("name", name)
        settings = parse(Settings, document)
        workspaces = {
            _path(folder, file.parent): _added_to(settings.sandbox, own, document["workspaces"][folder], folder)
            for folder, own in settings.workspaces.items()
        }
        servers = {name: _started_from(file.parent, server) for name, server in settings.mcp.items()}
        return attrs.evolve(settings, workspaces=workspaces, mcp=servers)
    except ApplianceError as error:
        raise ConfigurationError(f"{file}: {error}") from None


def _added_to(sandbox: SandboxSettings, own: SandboxSettings, keys: Iterable[str], folder: str) -> SandboxSettings:
    """A workspace's lists and variables add to the sandbox's, and its other keys replace them."""
    changes = {}
    for key in keys:
        if key in _SHARED_SANDBOX_KEYS:
            raise ConfigurationError(f"`{key}` is for all workspaces: move it from {folder!r} to [sandbox]")
        base, value = getattr(sandbox, key), getattr(own, key)
        changes[key] = base + value if isinstance(value, tuple) else base | value if isinstance(value, dict) else value
    return attrs.evolve(sandbox, **changes)


def _started_from(base: Path, server: McpServer) -> McpServer:
    """Never from the current folder, which may be a project that nobody has vouched for."""
    if not server.command:
        return server
    command = _path(server.command, base) if "/" in server.command else server.command
    return attrs.evolve(server, command=command, cwd=_path(server.cwd or ".", base))
