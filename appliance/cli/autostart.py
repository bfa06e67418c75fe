"""Finding the appliance for a command that needs one to stay, and starting it if none runs."""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from appliance.cli.configuration import Configuration
from appliance.cli.connecting import Need, connect, locate, tls_for
from appliance.domain.errors import ApplianceError, ConfigurationError, Unavailable
from appliance.server.listener import open_listener
from appliance.ui import Address, AsyncClient, LiveClient, open_live_client

_START_SECONDS = 60
_POLL_SECONDS = 0.02
_LONGEST_LOG = 10_000_000
_QUOTED_LOG = 2000


def log_file(data: Path) -> Path:
    return data / "serve.log"


@contextlib.asynccontextmanager
async def open_appliance(config: Configuration) -> AsyncIterator[LiveClient]:
    """A live client of the appliance at --url, or of the data folder's, which it follows to another port."""
    address = await find_or_start(config)
    async with open_live_client(
        address.url, address.token, locate=lambda: locate(config), tls=tls_for(config, address)
    ) as client:
        yield client


async def find_or_start(config: Configuration) -> Address:
    """An appliance that is ready to execute runs. One that this starts outlives the command."""
    if address := locate(config) if config.url else None:
        return await _checked(config, address)
    try:
        config.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Held until the appliance answers, so that nobody else finds one that is still starting.
        with trio.fail_after(_START_SECONDS), (config.data / "autostart.lock").open("w") as lock:
            while not _try_lock(lock.fileno()):  # noqa: ASYNC110
                await trio.sleep(_POLL_SECONDS)
            if (address := locate(config)) is None:
                return await _start(config)
    except trio.TooSlowError:
        raise Unavailable(f"the appliance did not start in {_START_SECONDS} s; see {log_file(config.data)}") from None
    except OSError as error:
        raise ConfigurationError(f"cannot start an appliance on {config.data} (--data): {error}") from None
    return await _checked(config, address)


async def _checked(config: Configuration, address: Address) -> Address:
    """Raises if it has no model, or if its settings differ from this command's flags."""
    async with connect(config, Need.EXECUTION):
        return address


async def _start(config: Configuration) -> Address:
    config.models()  # Without one, say so rather than leave behind an appliance that can do nothing.
    path = log_file(config.data)
    if path.exists() and path.stat().st_size > _LONGEST_LOG:
        path.replace(path.with_suffix(".log.1"))
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "rb") as log:  # noqa: ASYNC230
        start = log.seek(0, os.SEEK_END)
        process = _spawn(config, log.fileno())
        while process.poll() is None:
            if address := locate(config):
                # It is announced before it has loaded its tools, and may yet fail.
                with contextlib.suppress(Unavailable):
                    async with AsyncClient(address.url, address.token, tls=tls_for(config, address)) as client:
                        await client.about()
                    return address
            await trio.sleep(_POLL_SECONDS)
        log.seek(start)
        said = log.read().decode(errors="replace").strip().removeprefix("Error: ")[-_QUOTED_LOG:]
    raise ConfigurationError(f"the appliance could not start: {said or f'it exited with {process.returncode}'}")


def _spawn(config: Configuration, log: int) -> "subprocess.Popen[bytes]":
    # -P: the current folder is somebody's project, whose modules must not pass for ours.
    program = [sys.executable] if getattr(sys, "frozen", False) else [sys.executable, "-P", "-m", "appliance.cli"]
    flags = [f"--{name}={config.flags[name]}" for name in ("config", "data", "model") if name in config.flags]
    flags += [f"--tools={source}" for source in config.flags.get("tools", ())]
    if not _port_is_free(config):
        flags.append("--port=0")
    # Not a flag, since it may hold a password and everyone can read a command line.
    database = {"LINGXI_DATABASE": config.database} if "database" in config.flags else {}
    return subprocess.Popen(
        [*program, "serve", "--no-browser", *flags],
        env={**config.environ, **database},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def _port_is_free(config: Configuration) -> bool:
    try:
        open_listener(config.settings.server).close()
    except ApplianceError:
        return False
    return True


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
