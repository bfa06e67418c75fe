"""The worker of `serve`, which on a first run waits for the model that the web page sets up."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

import attrs
import trio

from appliance.cli.configuration import Configuration
from appliance.cli.runtime import configured_worker
from appliance.control.plane import ControlPlane
from appliance.domain.budgets import Budget
from appliance.domain.codec import to_json
from appliance.domain.errors import ApplianceError, ConfigurationError, Conflict, InvalidRequest
from appliance.domain.logs import log
from appliance.domain.messages import Message
from appliance.domain.requests import OPERATOR, Identity
from appliance.domain.runs import ENDED
from appliance.eval import demo
from appliance.models.model import Model, ModelError, Prompt
from appliance.models.providers import connect
from appliance.models.settings import ModelSettings
from appliance.server.gateway.offer import Offer
from appliance.server.web.host import ModelChoice
from appliance.worker import Worker
from appliance.worker.equipment import DEFAULT_MODEL, FALLBACK_MODEL

_DEMO_PREFIX = "scripted-demo-"
_TRIAL = Prompt([Message("system", "Be brief."), Message("user", "Say OK.")], (), 64)
# A local server may have to load the model first.
_TRIAL_SECONDS = 90


def offers_demo(config: Configuration) -> bool:
    """Never in production, where a worker that has no script could claim the run."""
    settings = config.settings
    can_play = settings.workers.concurrency > 0 and settings.tools.builtin and not config.is_production
    # A role's own model would take over the script's tasks, and might cost money.
    clashes = demo.AGENTS.keys() & settings.agents.keys() or any(role.model for role in settings.roles.values())
    return can_play and not config.model_name and not clashes


def with_demo_cast(config: Configuration) -> Configuration:
    if not offers_demo(config):
        return config
    settings = config.settings
    cast = attrs.evolve(settings, agents=settings.agents | demo.AGENTS, roles=demo.ROLES | settings.roles)
    return attrs.evolve(config, settings=cast)


async def execute_runs(
    control: ControlPlane,
    config: Configuration,
    models: Mapping[str, Model | ModelSettings] | None = None,
    *,
    task_status: trio.TaskStatus[Worker],
) -> None:
    async with configured_worker(control, config, config.settings.workers.concurrency, models) as worker:
        task_status.started(worker)
        await worker.serve()


class Execution:
    """The page's `Host`."""

    def __init__(self, control: ControlPlane, config: Configuration, nursery: trio.Nursery) -> None:
        self._control = control
        self._config = config
        self._nursery = nursery
        self._cast = offers_demo(config)
        self._worker: Worker | None = None
        self._choosing = trio.Lock()

    @property
    def model(self) -> str | None:
        return self._config.model_name

    @property
    def needs_model(self) -> bool:
        return self._config.settings.workers.concurrency > 0 and not self.model

    @property
    def has_demo(self) -> bool:
        return offers_demo(self._config)

    @property
    def agents(self) -> list[str]:
        return [name for name in self._control.list_agents() if not (self._cast and name in demo.AGENTS)]

    @property
    def workspace(self) -> str | None:
        return self._config.settings.tools.workspace

    @property
    def budget(self) -> Budget:
        return self._config.settings.limits.budget

    async def problems(self) -> list[str]:
        return await self._worker.problems() if self._worker else []

    def offer(self) -> Offer:
        return self._config.offer()

    async def start(self) -> None:
        if self.model and self._config.settings.workers.concurrency:
            await self._start_worker(self._config)
        elif self.has_demo:
            for session in await self._control.list_sessions(OPERATOR, search=_DEMO_PREFIX):
                if session.id.startswith(_DEMO_PREFIX) and session.active_run == session.id:
                    self._nursery.start_soon(self._play, OPERATOR, session.id)

    async def set_model(self, choice: ModelChoice) -> None:
        async with self._choosing:
            if not self.needs_model:
                raise Conflict("this appliance needs no model; to change it, see its configuration")
            try:
                model = ModelSettings(choice.name, choice.provider, choice.base_url, choice.api_key)
                config = self._config.with_model(model)
                await _try(connect(config.models()[DEFAULT_MODEL]))
                _save(choice, config.saved_model)
                await self._start_worker(config)
            except ConfigurationError as error:
                raise InvalidRequest(str(error)) from None
            self._config = config

    async def start_demo(self, identity: Identity) -> str:
        if not self.has_demo:
            raise Conflict("the page plays the demo only until a model is set; run `lingxi-appliance demo`")
        # Its session and its run have the same id, by which a restart finds it.
        id = _DEMO_PREFIX + secrets.token_hex(4)
        request = demo.prepare(Path(tempfile.mkdtemp(prefix="lingxi-demo-"), "split-the-bill"))
        request = attrs.evolve(request, id=id, session_id=id)
        await self._control.enqueue(identity, **attrs.asdict(request, recurse=False))
        self._nursery.start_soon(self._play, identity, id)
        return id

    async def _start_worker(self, config: Configuration) -> None:
        models = {**config.models(), **({demo.MODEL_NAME: demo.DemoModel()} if self._cast else {})}
        self._worker = await self._nursery.start(execute_runs, self._control, config, models)

    async def _play(self, identity: Identity, id: str) -> None:
        try:
            await self._serve_until_ended(identity, id)
        except* ApplianceError as stopped:
            log.warning("the demo stopped", cause=str(stopped.exceptions[0]))

    async def _serve_until_ended(self, identity: Identity, id: str) -> None:
        """With a worker for this session alone, so that real requests go on waiting for a real model."""
        settings = self._config.settings
        models = dict.fromkeys([*settings.models, DEFAULT_MODEL, FALLBACK_MODEL, demo.MODEL_NAME], demo.DemoModel())
        async with (
            configured_worker(self._control, self._config, settings.workers.concurrency, models) as worker,
            trio.open_nursery() as nursery,
            self._control.follow(identity, id) as stream,
        ):
            nursery.start_soon(worker.serve_session, identity, id)
            async for frames in stream:
                records = (frame.data.get("state") or frame.data.get("patch", {}) for frame in frames)
                if any(each.get("runs", {}).get(id, {}).get("status") in ENDED for each in records):
                    break
            nursery.cancel_scope.cancel()


async def _try(model: Model) -> None:
    try:
        with trio.fail_after(_TRIAL_SECONDS):
            await model.generate(_TRIAL, lambda text: None)
    except ModelError as error:
        raise InvalidRequest(f"nothing was saved. {error}") from None
    except trio.TooSlowError:
        raise InvalidRequest(f"nothing was saved. The model did not answer within {_TRIAL_SECONDS} s.") from None
    finally:
        await model.aclose()


def _save(choice: ModelChoice, file: Path) -> None:
    # A JSON string is a TOML string too.
    lines = [f"{name} = {to_json(value)}" for name, value in attrs.asdict(choice).items() if value]
    try:
        # The file is 0600 from its creation, and whole before it has its name.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as draft:
            print("# Saved by the web page. Delete this file to choose again.", "[model]", *lines, sep="\n", file=draft)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, file)
    except OSError as error:
        raise ConfigurationError(f"the model works, but {file} cannot be written: {error.strerror}") from None
