"""Testing agents without a provider."""

from appliance.domain.messages import Message, ToolCall
from appliance.domain.usage import Tokens
from appliance.eval.scripted import ScriptedModel
from appliance.models.model import Failure, ModelError, Reply

__all__ = ["Failure", "Message", "ModelError", "Reply", "ScriptedModel", "Tokens", "ToolCall"]
