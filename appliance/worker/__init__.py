"""Executes runs: the claim loop, the agent loop and actions."""

from appliance.models.model import Model
from appliance.models.settings import ModelSettings
from appliance.worker.policy import Policy
from appliance.worker.pool import Worker, open_worker
from appliance.worker.processors import ProcessorContext

__all__ = ["Model", "ModelSettings", "Policy", "ProcessorContext", "Worker", "open_worker"]
