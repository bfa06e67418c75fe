"""The Python kernel."""

from appliance.domain.actions import Conduct
from appliance.domain.errors import ToolError
from appliance.sandbox import Ending
from appliance.tools.builtin.commands import ENDINGS, shown
from appliance.tools.builtin.declaring import COMMAND_TOOL_TIMEOUT, Arguments, builtin, check_timeout, running_code
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk


def _conduct(desk: Desk, arguments: Arguments) -> Conduct:
    check_timeout(arguments["timeout"])
    return running_code(desk)


@builtin(_conduct, preview=lambda code: code, timeout=COMMAND_TOOL_TIMEOUT)
async def python(ctx: ToolContext, code: str, timeout: float = 120) -> str:
    """Run Python in the workspace, and get what it prints and the value of its last expression.

    Variables and imported modules last from one call to the next. It is sandboxed, with no network, so
    see which packages there are before you rely on one. Save a chart as a PNG, and `read` it to see it.
    The code can call your other tools as `host.NAME(argument=...)`, which returns the result as you
    would get it (so use `open` for a file's content) or raises `host.Error`; a call that must wait for the
    user ends the cell. `timeout` is in seconds.
    """
    desk = ctx.desk
    assert desk.host is not None
    kernels = desk.sandbox.kernels
    cell = await kernels.run(desk.kernel_owner, code, desk.access, timeout=timeout, host=desk.host, on_output=desk.show)
    parts = (
        cell.new_kernel and desk.used_python and "[The kernel was restarted, so earlier variables were lost.]",
        shown(cell.output),
        cell.value,
        cell.error and cell.error.rstrip(),
        ENDINGS.get(cell.ending),
        cell.kernel_lost and "[The kernel has ended, and its variables are lost.]",
    )
    text = "\n".join(part for part in parts if part)
    if cell.ending is Ending.ENDED_BY_HOST:
        return text
    if cell.error or cell.ending is not Ending.FINISHED:
        raise ToolError(text)
    return text or "[no output]"
