"""Choosing a command's appliance: the one at --url, else the one on the data folder, else one in this process."""

import contextlib
import enum
import functools
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from appliance.cli.client import Address, Client
from appliance.cli.configuration import Configuration
from appliance.cli.discovery import running_urls
from appliance.cli.local_client import LocalClient
from appliance.cli.runtime import bare_control_plane, configured_control_plane, configured_worker
from appliance.cli.text import note
from appliance.control.protocol import API, About
from appliance.domain.errors import ConfigurationError
from appliance.models.settings import NO_MODEL
from appliance.server.tokens import TOKEN_VARIABLE, find_token
from appliance.worker.pool import DEFAULT_CONCURRENCY


class Need(enum.Enum):
    """What a command needs, so that it fails for nothing that it would not use."""

    RECORDS = enum.auto()
    INTAKE = enum.auto()
    EXECUTION = enum.auto()


@contextlib.asynccontextmanager
async def connect(config: Configuration, need: Need) -> AsyncIterator[Client]:
    if address := _locate(config):
        from appliance.cli.http_client import HttpClient

        async with contextlib.aclosing(HttpClient(address, functools.partial(_locate, config))) as client:
            about = await client.about()
            # Only the operator is told its settings.
            if need is not Need.RECORDS and client.is_operator:
                _check_agreement(config, about, address.url)
            if need is Need.EXECUTION and about.workers and not about.model:
                raise ConfigurationError(
                    f"the appliance at {address.url} cannot execute runs. {NO_MODEL}\n"
                    "Then start it again, with --workers 0 if other processes execute its runs."
                )
            yield client
    elif need is Need.EXECUTION:
        config.models()  # Without one, say so before anything is opened.
        at_once = config.settings.workers.concurrency or DEFAULT_CONCURRENCY
        async with configured_control_plane(config) as control, configured_worker(control, config, at_once) as worker:
            yield LocalClient(control, worker)
    else:
        opening = configured_control_plane(config) if need is Need.INTAKE else bare_control_plane(config)
        async with opening as control:
            yield LocalClient(control)


def _locate(config: Configuration) -> Address | None:
    local = running_urls(config.data, config.settings.storage.database)
    if not config.url:
        url = next(iter(local), None)
    elif "database" in config.flags:
        raise ConfigurationError("--database has no effect on the appliance at --url or LINGXI_URL: give only one")
    else:
        url = _checked_url(config.url)
    if url is None:
        return None
    # The data folder's token goes only to the data folder's appliances.
    is_local = url.replace("//localhost:", "//127.0.0.1:") in local
    try:
        token = find_token(config.environ, config.data if is_local else None)
    except OSError as error:
        raise ConfigurationError(f"cannot read the server token: {error}") from None
    if token is None:
        raise ConfigurationError(f"set {TOKEN_VARIABLE} to the token of the appliance at {url}")
    return Address(url, token)


def _checked_url(text: str) -> str:
    url = (text if "://" in text else f"http://{text}").rstrip("/").removesuffix(API)
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        plain = url.isprintable() and " " not in url and not (parts.query or parts.fragment or parts.username)
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ConfigurationError("--url (LINGXI_URL) must be like http://HOST:PORT, with the token in LINGXI_TOKEN")


def _check_agreement(config: Configuration, about: About, url: str) -> None:
    """A running appliance keeps its own settings. A flag that differs is an error, and anything else a notice."""
    differences = {}
    if config.file and str(config.file) != about.config:
        differences["config"] = f"was not started with the configuration {config.file}"
    if missing := [source for source in config.settings.tools.load if source not in about.tools]:
        differences["tools"] = f"has not loaded the tools in {', '.join(missing)}"
    if config.model_name not in (None, about.model) and about.workers and about.model:
        differences["model"] = f"uses the model {about.model}, not {config.model_name}"
    elif "model" in config.flags and not about.workers:
        differences["model"] = "leaves the model to its workers"
    for flag, difference in differences.items():
        if flag in config.flags:
            raise ConfigurationError(
                f"the appliance at {url} {difference}. Leave out --{flag}, start the appliance again with it,"
                " or use another --data folder to run without the appliance."
            )
        note(f"The appliance at {url} {difference}.")
