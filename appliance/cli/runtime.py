"""Opening the control plane and the worker that a configuration describes."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

import attrs

from appliance.cli.configuration import Configuration
from appliance.control.memory_access import MemorySettings
from appliance.control.plane import ControlPlane, open_control_plane
from appliance.tools.loading import load_tools
from appliance.worker import Model, ModelSettings, Policy, Worker, WorkshopSettings, open_worker


def bare_control_plane(config: Configuration) -> AbstractAsyncContextManager[ControlPlane]:
    """The records and their files, without the tools and webhooks that might fail to load."""
    storage = config.settings.storage
    return open_control_plane(
        config.database, homes_root=storage.homes, data=storage.data, private=config.private, memory=_memory(config)
    )


def _memory(config: Configuration) -> MemorySettings:
    return MemorySettings(core_tokens=config.settings.memory.core_tokens)


def configured_control_plane(config: Configuration) -> AbstractAsyncContextManager[ControlPlane]:
    settings = config.settings
    return open_control_plane(
        config.database,
        tools=load_tools(settings.tools.load),
        homes_root=settings.storage.homes,
        data=settings.storage.data,
        workspace=settings.tools.workspace,
        agents=settings.agents,
        tenants=settings.tenants,
        roles=settings.roles,
        builtin_tools="operator" if settings.tools.builtin else False,
        private=config.private,
        memory=_memory(config),
        webhooks=[webhook.webhook(config.environ) for webhook in settings.webhooks],
        delivery_retries=settings.delivery,
    )


def configured_worker(
    control: ControlPlane,
    config: Configuration,
    concurrency: int,
    models: Mapping[str, Model | ModelSettings] | None = None,
) -> AbstractAsyncContextManager[Worker]:
    policy, workshop = configured_policy(config), configured_workshop(config)
    return open_worker(
        control, models=models or config.models(), concurrency=concurrency, policy=policy, workshop=workshop
    )


def configured_policy(config: Configuration) -> Policy:
    return Policy(**attrs.asdict(config.settings.limits, recurse=False))


def configured_workshop(config: Configuration) -> WorkshopSettings:
    settings = config.settings
    return WorkshopSettings(
        sandbox=settings.sandbox,
        workspaces=settings.workspaces,
        fetch=settings.fetch,
        mcp=settings.mcp,
        hardened=settings.server.is_hardened,
    )
