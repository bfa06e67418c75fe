"""Checks on what callers send, the same from every interface."""

import difflib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import attrs
import msgspec

from appliance.domain import requests
from appliance.domain.budgets import Budget
from appliance.domain.codec import to_json
from appliance.domain.errors import Forbidden, InvalidRequest, TooLarge
from appliance.domain.requests import Identity, OnBusy, Permission, Request
from appliance.domain.schemas import check_schema

T = TypeVar("T")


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
    on_busy: OnBusy | str
    wait_timeout: float | None


def parse(record: type[T], fields: Mapping[str, Any]) -> T:
    """Build a record from a caller's fields. Unknown ones are refused, at any depth."""
    _refuse_unknown(record, fields, "")
    if isinstance(budget := fields.get("budget"), Mapping):
        _refuse_unknown(Budget, budget, "budget.")
    try:
        return msgspec.convert({name: value for name, value in fields.items() if value is not None}, record)
    except msgspec.ValidationError as error:
        raise InvalidRequest(str(error).replace("`$.", "`")) from None


def parse_request(identity: Identity, text: str, options: Mapping[str, Any]) -> Request:
    fields = {"text": text, **options}
    if isinstance(schema := fields.get("output_schema"), type):
        fields["output_schema"] = msgspec.json.schema(schema)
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
    if request.workspace is None:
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


def _check_json(name: str, value: dict[str, Any]) -> None:
    if requests.nested_too_deeply(value):
        raise TooLarge(f"{name} is nested more than {requests.MAX_JSON_DEPTH} deep")
    try:
        size = len(to_json(value).encode())
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"{name} must be JSON: {error}") from None
    if size > requests.MAX_JSON_BYTES:
        raise TooLarge(f"{name} has {size:,} bytes, and the limit is {requests.MAX_JSON_BYTES:,}")


def _refuse_unknown(record: type, fields: Mapping[str, Any], prefix: str) -> None:
    known = attrs.fields_dict(record)
    for name in fields:
        if name not in known:
            name = str(name)[:100]
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean `{prefix}{close[0]}`?" if close else f"the fields are {', '.join(known)}"
            raise InvalidRequest(f"unknown field `{prefix}{name}`; {advice}")
