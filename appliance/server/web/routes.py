"""The routes of the page that are not operations."""

from quart import Response, g
from quart_trio import QuartTrio

from appliance.control.protocol import API
from appliance.server import sse
from appliance.server.serving import Serving
from appliance.server.web.assets import INDEX, asset
from appliance.server.web.overview import overview_writes


def route_page(app: QuartTrio, serving: Serving) -> None:
    @app.get("/")
    async def page() -> Response:
        return await asset(INDEX)

    @app.get("/web/<path:name>")
    async def page_file(name: str) -> Response:
        return await asset(name)

    @app.get(f"{API}/web/overview")
    async def overview() -> Response:
        return sse.response(overview_writes(serving, g.grant))
