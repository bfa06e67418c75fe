"""The routes: one for each operation of the table, the streams, ACP, and health."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio
from quart import Response, g, request, websocket
from quart_trio import QuartTrio
from quart_trio.wrappers import TrioResponse

from appliance.control import protocol
from appliance.control.operations import OPERATIONS, Operation, create_run
from appliance.control.protocol import ABOUT, ACP, API, MAX_BODY_BYTES, TOKEN_HEADER
from appliance.control.validation import parse
from appliance.domain.codec import from_json
from appliance.domain.errors import InvalidRequest, Unavailable
from appliance.server import openapi
from appliance.server.acp.connections import Connections
from appliance.server.acp.over_http import HttpAcp
from appliance.server.acp.over_websocket import serve_socket
from appliance.server.artifacts import download
from appliance.server.events import EventsQuery, stream_events
from appliance.server.exchange import read_body
from appliance.server.guard import Guard
from appliance.server.responses import error_response, json_response
from appliance.server.serving import Serving
from appliance.server.web.operations import page_operations
from appliance.server.web.routes import route_page

Problems = Callable[[], Awaitable[Sequence[str]]]

_READY_TIMEOUT = 2.0
_ACP_HEADERS = f"{protocol.CONNECTION_HEADER}, {protocol.SESSION_TOKEN_HEADER}"
_OUR_HEADERS = f"{TOKEN_HEADER}, {protocol.TENANT_HEADER}, {protocol.PRINCIPAL_HEADER}, {_ACP_HEADERS}"
_PREFLIGHT = {
    "access-control-allow-methods": "GET, POST, DELETE",
    "access-control-allow-headers": f"authorization, content-type, last-event-id, {_OUR_HEADERS}",
    "access-control-max-age": "600",
}


def create_app(serving: Serving, guard: Guard, problems: Problems | None) -> QuartTrio:
    app = QuartTrio(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=None, PROVIDE_AUTOMATIC_OPTIONS=False)
    app.url_map.merge_slashes = False
    app.register_error_handler(Exception, error_response)
    _protect(app, guard)
    for operation in (*OPERATIONS.values(), *page_operations(serving.host, hardened=serving.settings.is_hardened)):
        _route(app, operation, serving)
    _route_acp(app, serving)
    route_page(app, serving)

    @app.get(protocol.EVENTS)
    async def events() -> Response:
        query = parse(EventsQuery, _query(), strict=False)
        return await stream_events(serving, g.grant, query, request.headers.get("last-event-id"))

    @app.get(f"{protocol.ARTIFACTS}/<artifact_id>")
    async def artifact(artifact_id: str) -> Response:
        return await download(serving, g.grant, artifact_id)

    @app.get(ABOUT)
    async def describe() -> Response:
        return json_response(serving.about_for(g.grant.identity))

    @app.get(protocol.OPENAPI)
    async def specification() -> Response:
        return json_response(openapi.document(serving.about.version))

    @app.get("/health")
    async def alive() -> Response:
        return json_response({"status": "ok"})

    @app.get("/health/ready")
    async def ready() -> Response:
        if problems and (found := await problems()):
            raise Unavailable("; ".join(found))
        with trio.move_on_after(_READY_TIMEOUT):
            await serving.control.check_database()
            return json_response({"status": "ok", "checks": {"database": "ok"}})
        raise Unavailable(f"the database did not answer within {_READY_TIMEOUT:g} s")

    return app


def _protect(app: QuartTrio, guard: Guard) -> None:
    @app.before_request
    async def admit() -> Response | None:
        guard.check_site(request)
        if request.method == "OPTIONS" and guard.listed_origin(request):
            return TrioResponse(b"", 204, _PREFLIGHT)
        # By path rather than by route, so that a new route cannot be left open.
        if request.path.startswith(API):
            g.grant = await guard.identify(request)
        return None

    @app.before_websocket
    async def admit_socket() -> None:
        guard.check_site(websocket)
        g.grant = await guard.identify(websocket)

    @app.after_request
    async def mark(response: Response) -> Response:
        response.headers["cache-control"] = "no-store"
        response.headers["x-content-type-options"] = "nosniff"
        response.headers["referrer-policy"] = "no-referrer"
        if origin := guard.listed_origin(request):
            response.headers["access-control-allow-origin"] = origin
            response.headers["access-control-expose-headers"] = f"{_ACP_HEADERS}, content-disposition"
        return response


def _route_acp(app: QuartTrio, serving: Serving) -> None:
    connections = Connections(serving.control.setup.store, serving.settings.connection_seconds)
    acp = HttpAcp(serving, connections)
    verbs = {"GET": acp.get, "HEAD": acp.get, "POST": acp.post, "DELETE": acp.delete}

    @app.route(ACP, methods=list(verbs))
    async def over_http() -> Response:
        return await verbs[request.method](g.grant)

    @app.websocket(ACP)
    async def over_websocket() -> None:
        await serve_socket(serving, connections, g.grant, websocket)


def _route(app: QuartTrio, operation: Operation[Any], serving: Serving) -> None:
    limit = protocol.MAX_REQUEST_BYTES if operation is create_run else MAX_BODY_BYTES

    async def view(**in_path: str) -> Response:
        fields = _query() if operation.reads_only else await _body(limit)
        for name, value in in_path.items():
            if fields.setdefault(name, value) != value:
                raise InvalidRequest(f"`{name}` differs from the one in the path")
        writes = not operation.reads_only
        with serving.watcher.watch(g.grant.token_id) as watch, watch.call(durable=writes):
            return json_response(await operation.call(serving.control, g.grant.identity, fields, strict=writes))

    rule = API + operation.path.replace("{", "<").replace("}", ">")
    app.add_url_rule(rule, operation.name, view, methods=[operation.method])


def _query() -> dict[str, Any]:
    return {name: value for name, value in request.args.items() if name != "token"}


async def _body(limit: int) -> dict[str, Any]:
    for name in _query():
        raise InvalidRequest(f"unknown query parameter `{name[:100]}`: a {request.method} takes its fields as JSON")
    body = await read_body(limit)
    try:
        fields = from_json(body or b"{}")
    except ValueError as error:
        raise InvalidRequest(f"the body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("the body must be a JSON object")
    return fields
