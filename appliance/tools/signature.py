"""A tool's signature is both its parser and the schema that the model sees."""

import contextlib
import copy
import functools
import inspect
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated, Any, Protocol

import msgspec

from appliance.tools.context import ToolContext

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Parser(Protocol):
    takes_context: bool
    names: list[str]
    schema: dict[str, Any]

    def parse(self, arguments: object) -> dict[str, Any]:
        """The function's keyword arguments. Raises msgspec.ValidationError."""


class Signature:
    """Raises TypeError for a function that a model could not call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        self.takes_context = bool(parameters) and _is_context(parameters[0])
        fields: list[tuple[str, Any, Any]] = []
        for parameter in parameters[self.takes_context :]:
            if parameter.kind in (*_VARIADIC, parameter.POSITIONAL_ONLY) or _is_context(parameter):
                raise TypeError(f"`{parameter}` must be a plain named parameter, and `ctx` comes first")
            fields.append((parameter.name, _annotation(function, parameter), _default(parameter)))
        self.names = [name for name, _, _ in fields]
        self._struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        try:
            schema = msgspec.json.schema(self._struct, schema_hook=schema_of)
        except TypeError as error:
            usable = "use built-in types, Literal, enums, dataclasses, attrs classes, TypedDicts or Pydantic models"
            raise TypeError(f"{str(error).partition(' - ')[0]}; {usable}") from None
        self._decode = msgspec.json.Decoder(self._struct, dec_hook=_decode_as).decode
        self.schema = inline_references(schema)
        self.schema.pop("title", None)

    def parse(self, arguments: object) -> dict[str, Any]:
        try:
            return self._parse(arguments)
        except msgspec.ValidationError as error:
            # Models send null for an optional argument that they mean to leave out.
            with contextlib.suppress(msgspec.ValidationError):
                return self._parse(_without_nulls(arguments))
            raise error from None

    def _parse(self, arguments: object) -> dict[str, Any]:
        # A copy, so that a tool which changes its arguments does not change the history.
        return msgspec.structs.asdict(self._decode(msgspec.json.encode(arguments)))


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def schema_of(kind: Any) -> dict[str, Any]:
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if hasattr(kind, "model_json_schema"):
        return inline_references(kind.model_json_schema())
    raise NotImplementedError


def _decode_as(kind: Any, value: Any) -> Any:
    return kind(value) if issubclass(kind, PurePath) else kind.model_validate(value)


def inline_references(schema: dict[str, Any]) -> dict[str, Any]:
    """Some providers refuse `$ref`. Only a recursive type still needs one."""
    definitions = schema.get("$defs", {})
    recursive = False

    def inline(node: Any, inside: tuple[str, ...]) -> Any:
        nonlocal recursive
        if isinstance(node, list):
            return [inline(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            if (name := reference.removeprefix("#/$defs/")) not in definitions:
                raise TypeError(f"the Pydantic model `{name}` refers to itself; use a dataclass")
            if name in inside:
                recursive = True
                return node
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            return inline(definitions[name] | siblings, (*inside, name))
        return {key: inline(value, inside) for key, value in node.items()}

    inlined: dict[str, Any] = inline({key: value for key, value in schema.items() if key != "$defs"}, ())
    return inlined | {"$defs": definitions} if recursive else inlined


def hook_caller(
    hook: Callable[..., Any], names: list[str], more: tuple[str, ...]
) -> Callable[[ToolContext, dict[str, Any]], Any]:
    """A hook takes `ctx` if it wants it, then whichever of its tool's arguments it names."""
    parameters = list(inspect.signature(hook).parameters.values())
    takes_context = (
        bool(parameters) and parameters[0].name not in (*names, *more) and parameters[0].kind not in _VARIADIC
    )
    wanted = []
    for parameter in parameters[takes_context:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted += names
        elif parameter.name in (*names, *more):
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind not in _VARIADIC:
            raise TypeError(f"it takes `{parameter.name}`, but the tool's arguments are: {', '.join(names)}")

    def bind(ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        return functools.partial(hook, *[ctx][:takes_context], **{name: arguments[name] for name in wanted})

    return bind


def _is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    written = isinstance(annotation, str) and annotation.rpartition(".")[2] == "ToolContext"
    return annotation is ToolContext or written or (parameter.name == "ctx" and annotation is parameter.empty)


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    # One at a time: `ctx` and the return type may name things that are imported only for type checking.
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    try:
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        annotation = typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except NameError as error:
        raise TypeError(f"the type of `{parameter.name}` cannot be resolved: {error}") from None
    if notes := [note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, str)]:
        return Annotated[annotation, msgspec.Meta(description=" ".join(notes))]
    return annotation


def _default(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return msgspec.NODEFAULT
    if isinstance(parameter.default, list | dict | set):
        return msgspec.field(default_factory=functools.partial(copy.deepcopy, parameter.default))
    return parameter.default
