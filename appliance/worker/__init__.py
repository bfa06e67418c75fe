"""Executes runs: the claim loop, the agent loop, actions and verification."""

from appliance.models.model import Model
from appliance.models.settings import ModelSettings
from appliance.sandbox import SandboxSettings
from appliance.tools.mcp import McpServer
from appliance.tools.web import FetchSettings
from appliance.worker.policy import Policy
from appliance.worker.pool import Worker, open_worker
from appliance.worker.processors import ProcessorContext
from appliance.worker.workshop import WorkshopSettings

__all__ = [
    "FetchSettings",
    "McpServer",
    "Model",
    "ModelSettings",
    "Policy",
    "ProcessorContext",
    "SandboxSettings",
    "Worker",
    "WorkshopSettings",
    "open_worker",
]
