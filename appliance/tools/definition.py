"""The `@tool` decorator."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from appliance.domain.actions import Conduct, Effect
from appliance.domain.codec import digest
from appliance.domain.errors import ConfigurationError
from appliance.domain.messages import ToolSpec
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk
from appliance.tools.signature import Parser, Signature, hook_caller

DEFAULT_TIMEOUT = 120.0
_DECLARABLE = [effect for effect in Effect if effect is not Effect.WORKSPACE]

Function = Callable[..., Any]
# Binds a hook to one call, ready to be run.
Hook = Callable[[ToolContext, dict[str, Any]], Callable[[], Any]]


class Options(TypedDict, total=False):
    name: str
    effect: Effect | Literal["read", "transaction", "idempotent", "external"]
    approval: bool | Function
    authorize: Function
    preview: Function
    reconcile: Function
    verify: Function
    timeout: float
    loop: Literal["trio", "asyncio"]


class Tool:
    """A function that an agent may call. Calling it directly calls the function."""

    def __init__(self, function: Function, parser: Parser | None = None, /, **options: Unpack[Options]) -> None:
        """`parser` is for a tool whose arguments are described by something other than its signature."""
        functools.update_wrapper(self, function)
        self.function = function
        self.name: str = options.get("name") or getattr(function, "__name__", "")
        try:
            self.signature = parser or Signature(function)
            self._configure(options)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"the tool `{self.name}`: {error}") from None
        self.spec = ToolSpec(self.name, inspect.getdoc(function) or "", self.signature.schema)
        self.usual_conduct = Conduct(self.effect)
        self.can_read = self.effect is Effect.READ
        # Set for built-in tools: what a call does, and whether the grants of saved rules cover it.
        self.conduct: Callable[[Desk, dict[str, Any]], Conduct] | None = None
        self.admits: Callable[[Sequence[str], dict[str, Any]], bool] | None = None
        # What an approval or a saved rule is for.
        self.contract = digest(self.spec, self.effect)

    def _configure(self, options: Options) -> None:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            raise TypeError(f"there is no option `{unknown[0]}`; use {', '.join(Options.__annotations__)}")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError("providers need a name of 1 to 64 ASCII letters, digits, _ or -; pass name=")
        if (effect := options.get("effect", Effect.EXTERNAL)) not in _DECLARABLE:
            raise ValueError(f"effect must be one of {', '.join(_DECLARABLE)}, not {effect!r}")
        if (loop := options.get("loop", "trio")) not in ("trio", "asyncio"):
            raise ValueError(f"loop must be trio or asyncio, not {loop!r}")
        self.effect = Effect(effect)
        self.on_asyncio = loop == "asyncio"
        self.is_async = inspect.iscoroutinefunction(self.function)
        self.timeout = float(options.get("timeout", DEFAULT_TIMEOUT))
        if not 0 < self.timeout < math.inf:
            raise ValueError("timeout must be a positive, finite number of seconds")
        if self.is_async and self.effect is Effect.TRANSACTION:
            raise TypeError("a transactional tool is a plain function, because ctx.db is a blocking connection")
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise TypeError("a tool returns its result; it cannot be a generator")
        approval = options.get("approval", False)
        if isinstance(approval, str):
            raise TypeError(f"approval must be True, False or a function, not {approval!r}")
        self.approval: bool | Hook = self._hook("approval", approval) if callable(approval) else bool(approval)
        self.authorize, self.preview, self.reconcile = (
            self._hook(role, hook) if (hook := options.get(role)) else None
            for role in ("authorize", "preview", "reconcile")
        )
        self.verify = self._hook("verify", hook, "result") if (hook := options.get("verify")) else None

    def _hook(self, role: str, hook: Any, *more: str) -> Hook:
        try:
            return hook_caller(hook, self.signature.names, more)
        except TypeError as error:
            raise TypeError(f"{role}: {error}") from None

    def bind(self, ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        if self.signature.takes_context:
            return functools.partial(self.function, ctx, **arguments)
        return functools.partial(self.function, **arguments)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name} ({self.effect})>"


@overload
def tool(function: Function, /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **options: Unpack[Options]) -> Tool | Callable[[Function], Tool]:
    """Make a function a tool. Its signature and docstring are what the model sees.

    `effect` says what may happen after a crash: `read`, `transaction` and `idempotent` tools run again,
    and an `external` one (the default) never does unless `reconcile` or a person says that it did not
    happen. `loop="asyncio"` runs an async tool and its hooks on a side loop.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)
