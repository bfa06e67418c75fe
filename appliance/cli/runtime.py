"""Opening the control plane and the worker that a configuration describes."""

from contextlib import AbstractAsyncContextManager

import attrs

from appliance.cli.configuration import Configuration
from appliance.control.plane import ControlPlane, open_control_plane
from appliance.tools.loading import load_tools
from appliance.worker import Policy, Worker, open_worker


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
        webhooks=[webhook.webhook(config.environ) for webhook in settings.webhooks],
        delivery_retries=settings.delivery,
    )


def configured_worker(
    control: ControlPlane, config: Configuration, concurrency: int
) -> AbstractAsyncContextManager[Worker]:
    policy = Policy(**attrs.asdict(config.settings.limits, recurse=False))
    return open_worker(control, models=config.models(), concurrency=concurrency, policy=policy)
