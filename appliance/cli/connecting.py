"""Choosing a command's appliance: the one at --url, else the one on the data folder, else one in this process."""

import contextlib
import enum
import functools
import re
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

from appliance.cli.client import Client
from appliance.cli.configuration import Configuration
from appliance.cli.discovery import running_urls
from appliance.cli.local_client import LocalClient
from appliance.cli.runtime import bare_control_plane, configured_control_plane, configured_worker
from appliance.cli.text import note
from appliance.control.protocol import About
from appliance.domain.errors import ConfigurationError
from appliance.models.settings import NO_MODEL
from appliance.server.tokens import TOKEN_VARIABLE, find_token
from appliance.ui.address import Address, base_url
from appliance.worker.pool import DEFAULT_CONCURRENCY

_CERTIFICATE_VARIABLE = "LINGXI_CLIENT_CERT"
_FIRST_CERTIFICATE = re.compile(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", re.DOTALL)


class Need(enum.Enum):
    """What a command needs, so that it fails for nothing that it would not use."""

    RECORDS = enum.auto()
    INTAKE = enum.auto()
    EXECUTION = enum.auto()


@contextlib.asynccontextmanager
async def connect(config: Configuration, need: Need) -> AsyncIterator[Client]:
    if address := locate(config):
        from appliance.cli.http_client import HttpClient

        client = HttpClient(address, functools.partial(locate, config), tls_for(config, address))
        async with contextlib.aclosing(client):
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


def locate(config: Configuration) -> Address | None:
    if not config.url:
        url = next(iter(_local_urls(config)), None)
    elif "database" in config.flags:
        raise ConfigurationError("--database has no effect on the appliance at --url or LINGXI_URL: give only one")
    elif (url := base_url(config.url)) is None:
        raise ConfigurationError("--url (LINGXI_URL) must be like http://HOST:PORT, with the token in LINGXI_TOKEN")
    if url is None:
        return None
    try:
        # The data folder's token goes only to the data folder's appliances.
        token = find_token(config.environ, config.data if _is_local(config, url) else None)
    except OSError as error:
        raise ConfigurationError(f"cannot read the server token: {error}") from None
    if token is None:
        raise ConfigurationError(f"set {TOKEN_VARIABLE} to the token of the appliance at {url}")
    return Address(url, token)


def tls_for(config: Configuration, address: Address) -> ssl.SSLContext | None:
    if not address.url.startswith("https"):
        return None
    own = config.settings.server.tls_cert if _is_local(config, address.url) else None
    context = _trusting_only(own) if own else ssl.create_default_context()
    if shown := config.environ.get(_CERTIFICATE_VARIABLE):
        try:
            # Without a password, OpenSSL would ask at the terminal.
            context.load_cert_chain(shown, password="")
        except OSError as error:
            raise ConfigurationError(
                f"{_CERTIFICATE_VARIABLE} must name a PEM file of a certificate and its unencrypted key: {error}"
            ) from None
    return context


def _trusting_only(file: str) -> ssl.SSLContext:
    """Whoever signed it, and although it is for a public name rather than the address that we reach it at."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata="".join(_FIRST_CERTIFICATE.findall(Path(file).read_text())[:1]))
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"cannot read a certificate from {file} (server.tls_cert): {error}") from None
    return context


def _local_urls(config: Configuration) -> list[str]:
    return running_urls(config.data, config.settings.storage.database)


def _is_local(config: Configuration, url: str) -> bool:
    return not config.url or url.replace("//localhost:", "//127.0.0.1:") in _local_urls(config)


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
