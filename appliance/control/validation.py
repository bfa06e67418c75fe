"""Checks on what callers send, the same from every interface."""

import difflib
import enum
import functools
import math
import tomllib
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

import attrs
import msgspec

from appliance.control.attachments import check_attachments
from appliance.domain import requests
from appliance.domain.budgets import Budget
from appliance.domain.codec import to_json
from appliance.domain.errors import ConfigurationError, Forbidden, InvalidRequest, TooLarge
from appliance.domain.outcomes import Obligation
from appliance.domain.requests import Attachment, Identity, OnBusy, Permission, Request
from appliance.domain.schemas import check_schema
from appliance.tools.signature import schema_of

T = TypeVar("T")

MAX_PAGE = 1000


class RequestOptions(TypedDict, total=False):
    id: str | None
    session_id: str | None
    agent_id: str | None
    kind: str
    workspace: str | Path | None
    permission: Permission | str | None
    budget: Budget | dict[str, float] | None
    metadata: dict[str, Any] | None
    # A JSON Schema, or a type that one is made from.
    output_schema: dict[str, Any] | type | None
    obligations: Sequence[Obligation | dict[str, str]] | None
    attachments: Sequence[Attachment | dict[str, Any]] | None
    mcp: dict[str, dict[str, Any]] | None
    on_busy: OnBusy | str
    wait_timeout: float | None


def parse(record: type[T], fields: Mapping[str, Any], *, strict: bool = True) -> T:
    """Build a record from a caller's fields. Unknown ones are refused by their path, at any depth.

    A null is a field left out. Unless `strict`, text may stand for a number or a boolean, as in a URL.
    """
    return typing.cast(T, _build(record, fields, "", strict))


def parse_request(identity: Identity, text: str, options: Mapping[str, Any]) -> Request:
    fields = {"text": text, **options}
    if isinstance(schema := fields.get("output_schema"), type) or typing.get_origin(schema):
        try:
            fields["output_schema"] = msgspec.json.schema(schema, schema_hook=schema_of)
        except TypeError as error:
            raise InvalidRequest(f"output_schema: {str(error).partition(' - ')[0]}") from None
    if isinstance(fields.get("workspace"), Path):
        fields["workspace"] = str(fields["workspace"])
    request = parse(Request, fields)
    requests.check_text("text", request.text)
    for name in ("id", "session_id", "agent_id", "kind"):
        if (value := getattr(request, name)) is not None:
            requests.check_id(name, value)
    if request.wait_timeout is not None and not 0 < request.wait_timeout <= 1e9:
        raise InvalidRequest("wait_timeout must be a positive number of seconds, at most 1e9")
    if request.metadata is not None:
        _check_json("metadata", request.metadata)
    if request.output_schema is not None:
        _check_json("output_schema", request.output_schema)
        check_schema(request.output_schema)
    if len(request.obligations or ()) > requests.MAX_OBLIGATIONS:
        raise TooLarge(f"a request may have {requests.MAX_OBLIGATIONS} obligations")
    if request.attachments:
        check_attachments(request.attachments)
    if request.mcp is not None:
        _check_servers(identity, request.mcp)
    if not request.workspace:
        return request
    if not identity.operator:
        raise Forbidden("only the operator can choose a workspace")
    return attrs.evolve(request, workspace=host_folder(request.workspace))


def host_folder(path: str | Path) -> str:
    try:
        folder = Path(path).expanduser().resolve()
        if folder.is_dir():
            return str(folder)
    except (OSError, ValueError, RuntimeError):
        pass
    raise InvalidRequest(f"the workspace {str(path)[:200]!r} is not a folder")


def check_seconds(name: str, seconds: float) -> None:
    if math.isnan(seconds) or seconds < 0:
        raise InvalidRequest(f"{name} must be a number of seconds, 0 or more")


def check_page(limit: int, offset: int) -> tuple[int, int]:
    if not (1 <= limit <= MAX_PAGE and 0 <= offset < 2**31):
        raise InvalidRequest(f"limit must be from 1 to {MAX_PAGE}, and offset 0 or more")
    return limit, offset


def _check_servers(identity: Identity, servers: dict[str, Any]) -> None:
    from appliance.tools.mcp import McpServer

    if not identity.operator:
        raise Forbidden("only the operator can choose MCP servers")
    _check_json("mcp", servers)
    for name, fields in servers.items():
        if not isinstance(fields, dict):
            raise InvalidRequest(f"mcp.{name[:100]} must be an object with `command` or `url`")
        try:
            _build(McpServer, fields, f"mcp.{name[:100]}", strict=True)
        except ConfigurationError as error:
            raise InvalidRequest(str(error)) from None


def _check_json(name: str, value: dict[str, Any]) -> None:
    if requests.nested_too_deeply(value):
        raise TooLarge(f"{name} is nested more than {requests.MAX_JSON_DEPTH} deep")
    try:
        size = len(to_json(value).encode())
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"{name} must be JSON: {error}") from None
    if size > requests.MAX_JSON_BYTES:
        raise TooLarge(f"{name} has {size:,} bytes, and the limit is {requests.MAX_JSON_BYTES:,}")


def _build(record: type, fields: Mapping[str, Any], path: str, strict: bool) -> Any:
    """From the leaves up, because msgspec neither refuses unknown keys here nor names a table's keys."""
    known, values = _field_types(record), {}
    prefix = f"{path}." if path else ""
    for name, value in fields.items():
        if name not in known:
            raise _unknown(name, prefix, known)
        if value is not None:
            nested = isinstance(value, dict | list)
            values[name] = _build_within(known[name], value, prefix + name, strict) if nested else value
    try:
        return msgspec.convert(values, record, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        place = place.removesuffix("`")
        if choices := _choices(known.get(place)):
            problem = f"Expected one of {', '.join(choices)}, not {repr(values[place])[:100]}"
        raise InvalidRequest(_located(problem, prefix + place if place else path)) from None
    except ConfigurationError as error:
        raise ConfigurationError(_located(str(error), path)) from None


def _build_within(kind: Any, value: Any, path: str, strict: bool) -> Any:
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(value, dict) and attrs.has(kind):
        return _build(kind, value, path, strict)
    if isinstance(value, list) and container in (list, tuple):
        return [_build_within(parts[0], item, f"{path}[{index}]", strict) for index, item in enumerate(value)]
    if isinstance(value, dict) and container in (dict, Mapping) and parts[1] is not Any:
        if keys := _choices(parts[0]):
            for key in (key for key in value if key not in keys):
                raise _unknown(key, f"{path}.", dict.fromkeys(keys))
        return {key: _build_within(parts[1], item, f"{path}.{key}", strict) for key, item in value.items()}
    return value


@functools.cache
def _field_types(record: type) -> dict[str, Any]:
    hints = typing.get_type_hints(record)
    return {name: _without_none(hints[name]) for name in attrs.fields_dict(record)}


def _without_none(kind: Any) -> Any:
    return typing.get_args(kind)[0] if typing.get_args(kind)[1:] == (type(None),) else kind


def _choices(kind: Any) -> list[str]:
    if isinstance(kind, enum.EnumType):
        return list(map(str, kind))
    return list(typing.get_args(kind)) if typing.get_origin(kind) is Literal else []


def _unknown(name: object, prefix: str, known: Mapping[str, Any]) -> InvalidRequest:
    name = str(name)[:100]
    misplaced = [f"{key}.{name}" for key, kind in known.items() if attrs.has(kind) and name in _field_types(kind)]
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    close = close or misplaced or difflib.get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean `{prefix}{close[0]}`?" if close else f"the fields are: {', '.join(known) or 'none'}"
    return InvalidRequest(f"unknown field `{prefix}{name}`; {advice}")


def _located(problem: str, path: str) -> str:
    return f"{problem.removesuffix('.')} - at `{path}`" if path else problem


def read_toml(file: Path, kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"cannot read the {kind} {file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigurationError(f"{file} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{file} is not valid TOML: {error}") from None
