"""Testing agents: a scripted model, benchmarks, and the evaluation that a new strategy must pass."""

import importlib
from typing import TYPE_CHECKING

from appliance.domain.messages import Message, ToolCall
from appliance.domain.usage import Tokens
from appliance.eval.scripted import ScriptedModel
from appliance.models.model import Failure, ModelError, Reply

if TYPE_CHECKING:
    from appliance.domain.evaluations import Report
    from appliance.eval.benchmark import Benchmark, load_benchmark
    from appliance.eval.evaluation import add_strategy, evaluate
    from appliance.eval.proposer import propose

__all__ = [
    "Benchmark",
    "Failure",
    "Message",
    "ModelError",
    "Reply",
    "Report",
    "ScriptedModel",
    "Tokens",
    "ToolCall",
    "add_strategy",
    "evaluate",
    "load_benchmark",
    "propose",
]

# Loaded on first use: they bring the whole runtime, which a scripted model does not need.
_MODULES = {
    "Benchmark": "benchmark",
    "load_benchmark": "benchmark",
    "Report": "evaluation",
    "add_strategy": "evaluation",
    "evaluate": "evaluation",
    "propose": "proposer",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
