"""The OpenAPI document, made from the table of operations."""

import functools
import inspect
import re
from typing import Any

import attrs
import msgspec

from appliance.control import protocol
from appliance.control.operations import OPERATIONS, Caller, Operation
from appliance.server.events import EventsQuery

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_TEXT = {"type": "string"}


@attrs.frozen
class Error:
    code: str
    message: str


@attrs.frozen
class Failure:
    error: Error


@functools.cache
def document(version: str) -> Schema:
    kinds = [kind for operation in OPERATIONS.values() for kind in (operation.input, operation.output)]
    kinds += [EventsQuery, protocol.About, Failure]
    references, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schemas = dict(zip(kinds, references, strict=True))

    def fields_of(kind: type) -> Schema:
        return dict(components[schemas[kind]["$ref"].rpartition("/")[2]])

    paths = _other_routes(_parameters(fields_of(EventsQuery), [], in_query=True), schemas[protocol.About])
    for operation in OPERATIONS.values():
        route = _route(operation, fields_of(operation.input), schemas[operation.output])
        paths.setdefault(protocol.API + operation.path, {})[operation.method.lower()] = route
    for route in (route for methods in paths.values() for route in methods.values()):
        route["responses"]["default"] = {"description": "An error.", "content": _json(schemas[Failure])}
    access = {
        "token": {"type": "apiKey", "in": "header", "name": protocol.TOKEN_HEADER},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
    acting = f"A service token names whom it acts for in `{protocol.PRINCIPAL_HEADER}` and `{protocol.TENANT_HEADER}`."
    return {
        "openapi": "3.1.0",
        "info": {"title": "lingxi-appliance", "version": version, "description": acting},
        "security": [{name: []} for name in access],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": access},
    }


def _route(operation: Operation[Any], fields: Schema, output: Schema) -> Schema:
    in_path = re.findall(r"\{(\w+)\}", operation.path)
    summary = inspect.getdoc(operation.handler) or ""
    summary += " For the operator only." if operation.caller is Caller.OPERATOR else ""
    parameters = _parameters(fields, in_path, in_query=operation.reads_only)
    route = _described(operation.name, summary, _json(output), parameters)
    in_body = {name: schema for name, schema in fields["properties"].items() if name not in in_path}
    if in_body and not operation.reads_only:
        required = [name for name in fields["required"] if name in in_body]
        body = {"type": "object", "properties": in_body, "required": required, "additionalProperties": False}
        route["requestBody"] = {"required": bool(required), "content": _json(body)}
    return route


def _parameters(fields: Schema, in_path: list[str], *, in_query: bool) -> list[Schema]:
    return [
        _parameter(name, "path" if name in in_path else "query", name in fields["required"], _without_null(schema))
        for name, schema in fields["properties"].items()
        if in_query or name in in_path
    ]


def _other_routes(events_query: list[Schema], about: Schema) -> dict[str, Schema]:
    stream, anything = {"text/event-stream": {"schema": _TEXT}}, _json({})
    cursor, artifact = _parameter("last-event-id", "header", False), _parameter("artifact_id", "path", True)
    names = protocol.CONNECTION_HEADER, protocol.SESSION_TOKEN_HEADER
    needed, optional = ([_parameter(name, "header", required) for name in names] for required in (True, False))
    call = _described("acp.call", "JSON-RPC 2.0. `initialize` returns the two headers.", anything, optional)
    call["requestBody"] = {"required": True, "content": _json({"type": ["object", "array"]})}
    call["responses"]["202"] = {"description": "There were only notifications."}
    return {
        protocol.EVENTS: {"get": _described("events.follow", "Sessions' frames.", stream, [*events_query, cursor])},
        f"{protocol.ARTIFACTS}/{{artifact_id}}": {
            "get": _described("artifacts.read", "An artifact's verified bytes.", {"*/*": {}}, [artifact])
        },
        protocol.ABOUT: {"get": _described("appliance.read", "This process's settings.", _json(about), [])},
        protocol.ACP: {
            "post": call,
            "get": _described("acp.follow", "A connection's updates, or a WebSocket upgrade.", stream, needed),
            "delete": _described("acp.disconnect", "End a connection.", anything, needed),
        },
    }


def _described(name: str, summary: str, content: Schema, parameters: list[Schema]) -> Schema:
    naming = {"operationId": name, "tags": [name.partition(".")[0]], "summary": summary}
    return naming | {"parameters": parameters, "responses": {"200": {"description": "Success.", "content": content}}}


def _parameter(name: str, place: str, required: bool, schema: Schema = _TEXT) -> Schema:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _without_null(schema: Schema) -> Schema:
    """A URL cannot spell a null."""
    return dict(next(choice for choice in schema.get("anyOf", [schema]) if choice.get("type") != "null"))


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
