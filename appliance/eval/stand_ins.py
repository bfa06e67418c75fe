"""The tools of an evaluation: the model sees the real ones, and nothing that changes the world is reached."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from appliance.domain.actions import Conduct, Effect
from appliance.domain.errors import ConfigurationError, ToolError
from appliance.eval.benchmark import Benchmark, Case, ToolOutline, has_arguments
from appliance.tools.builtin import TOOLS
from appliance.tools.builtin.pages import fetch
from appliance.tools.context import ToolContext
from appliance.tools.definition import Tool
from appliance.tools.mcp.arguments import SchemaParser

BUILT_IN = {tool.name: tool for tool in TOOLS}


class StandIn(Tool):
    """It keeps the real tool's schema, and its rules on authorization and approval."""

    def __init__(self, real: Tool, cases: Mapping[str, Case]) -> None:
        vars(self).update(vars(real))
        self._real = real
        self._cases = cases
        # They look at a world in which the call was never made.
        self.preview = self.reconcile = self.verify = None
        if real.effect is not Effect.READ and real is not fetch:
            # So that it is simply answered again after a crash.
            self.effect, self.usual_conduct = Effect.IDEMPOTENT, Conduct(Effect.IDEMPOTENT)

    def bind(self, ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        for result in self._cases[ctx.session_id].results:
            if result.tool == self.name and has_arguments(_as_json(arguments), result.arguments):
                return functools.partial(_say, result.text, failed=result.failed)
        if self._real is fetch:
            return functools.partial(_say, "That page cannot be reached.", failed=True)
        return self._real.bind(ctx, arguments) if self.effect is Effect.READ else functools.partial(_say, "OK")


def stand_ins(real: Mapping[str, Tool], benchmark: Benchmark, cases: Mapping[str, Case]) -> dict[str, Tool]:
    """`cases` is by session."""
    for name in benchmark.tools.keys() & {*real, *BUILT_IN}:
        raise ConfigurationError(f"the benchmark outlines the tool `{name}`, which exists: remove [tools.{name}]")
    tools = {**real, **{name: _outlined(name, outline) for name, outline in benchmark.tools.items()}}
    for case in benchmark.cases:
        for result in case.results:
            if result.tool == fetch.name:
                tools.setdefault(fetch.name, fetch)
            if result.tool not in tools:
                raise ConfigurationError(
                    f"the case `{case.id}` has a result for `{result.tool}`, and only these tools can have one:"
                    f" {', '.join(dict.fromkeys([*tools, fetch.name]))}. Load it, or outline it as [tools.NAME]."
                )
    return {name: StandIn(tool, cases) for name, tool in tools.items()}


def _outlined(name: str, outline: ToolOutline) -> Tool:
    def never_called() -> None:
        raise NotImplementedError

    never_called.__doc__ = outline.description
    return Tool(never_called, SchemaParser(outline.parameters), name=name, approval=outline.approval)


def _as_json(arguments: dict[str, Any]) -> Any:
    return msgspec.json.decode(msgspec.json.encode(arguments, enc_hook=_plain))


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def _say(text: str, *, failed: bool = False) -> str:
    if failed:
        raise ToolError(text)
    return text
