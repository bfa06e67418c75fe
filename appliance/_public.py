"""The names that `appliance` exports."""

from appliance.control.courier import Retries
from appliance.control.memory_access import MemorySettings
from appliance.control.plane import ControlPlane, enqueue_in, open_control_plane
from appliance.control.webhooks import Webhook
from appliance.domain.agents import Agent, Tenant
from appliance.domain.budgets import Budget
from appliance.domain.deliveries import Delivery, DeliveryState
from appliance.domain.errors import (
    ApplianceError,
    ConfigurationError,
    Conflict,
    Corrupt,
    Forbidden,
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    TooLarge,
    ToolError,
    Unavailable,
)
from appliance.domain.events import Frame
from appliance.domain.memory import Document, Scope
from appliance.domain.messages import Message
from appliance.domain.outcomes import Artifact, Check, Obligation, Outcome
from appliance.domain.requests import OPERATOR, Attachment, Identity, Permission
from appliance.domain.rewinds import Rewind
from appliance.domain.runs import DeliveryStatus, RunState, Status
from appliance.domain.sessions import SessionSummary
from appliance.domain.teams import Role
from appliance.domain.usage import Price, Usage
from appliance.domain.waits import Rule, Wait, WaitKind
from appliance.storage.schema import schema_sql
from appliance.storage.store import migrate
from appliance.tools.context import RunContext, ToolContext
from appliance.tools.definition import Tool, tool

__all__ = [
    "OPERATOR",
    "Agent",
    "ApplianceError",
    "Artifact",
    "Attachment",
    "Budget",
    "Check",
    "ConfigurationError",
    "Conflict",
    "ControlPlane",
    "Corrupt",
    "Delivery",
    "DeliveryState",
    "DeliveryStatus",
    "Document",
    "Forbidden",
    "Frame",
    "Identity",
    "InvalidRequest",
    "MemorySettings",
    "Message",
    "NotFound",
    "Obligation",
    "Outcome",
    "OutcomeUnknown",
    "Permission",
    "Price",
    "Retries",
    "Rewind",
    "Role",
    "Rule",
    "RunContext",
    "RunState",
    "Scope",
    "SessionSummary",
    "Status",
    "Tenant",
    "TooLarge",
    "Tool",
    "ToolContext",
    "ToolError",
    "Unavailable",
    "Usage",
    "Wait",
    "WaitKind",
    "Webhook",
    "enqueue_in",
    "migrate",
    "open_control_plane",
    "schema_sql",
    "tool",
]
