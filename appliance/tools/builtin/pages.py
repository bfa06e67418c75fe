"""Reading the web."""

from appliance.domain.actions import Conduct, Effect
from appliance.tools import web
from appliance.tools.builtin.declaring import Arguments, builtin
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk


def _conduct(desk: Desk, arguments: Arguments) -> Conduct:
    # It changes nothing, but a URL can carry data out.
    return Conduct(Effect.READ, "it contacts another host", grants=(web.host_of(arguments["url"]),))


@builtin(
    _conduct,
    can_read=True,
    admits=lambda grants, arguments: web.host_of(arguments["url"]) in grants,
    preview=lambda url: f"GET {url}",
)
async def fetch(ctx: ToolContext, url: str) -> str:
    """Read a public web page or file as text. The user approves each host."""
    from appliance.tools.web import fetching

    return await fetching.fetch(url, ctx.desk.fetch_settings)
