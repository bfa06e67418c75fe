"""The Python kernel."""

from appliance.domain.actions import Conduct
from appliance.domain.errors import ToolError
from appliance.sandbox import Ending
from appliance.tools.builtin.commands import ENDINGS
from appliance.tools.builtin.declaring import COMMAND_TOOL_TIMEOUT, Arguments, builtin, check_timeout, running_code
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk


def _conduct(desk: Desk, arguments: Arguments) -> Conduct:
    check_timeout(arguments["timeout"])
    return running_code(desk)


@builtin(_conduct, preview=lambda code: code, timeout=COMMAND_TOOL_TIMEOUT)
async def python(ctx: ToolContext, code: str, timeout: float = 120) -> str:
    """Run Python in the workspace, and get what it prints and the value of its last expression.

    Variables last from one call to the next. It is sandboxed, with no network. Save a chart to a file,
    and `read` it to see it. The code can call your other tools as `host.NAME(argument=...)`, which returns
    the result or raises `host.Error`; a call that must wait for the user ends the cell.
    """
    desk = ctx.desk
    assert desk.host is not None
    kernels = desk.sandbox.kernels
    cell = await kernels.run(desk.kernel_owner, code, desk.access, timeout=timeout, host=desk.host, on_output=desk.show)
    parts = (
        cell.new_kernel and desk.used_python and "[The kernel was restarted, so earlier variables were lost.]",
        cell.output.text.rstrip(),
        cell.value,
        cell.error,
        ENDINGS.get(cell.ending),
        cell.kernel_lost and "[The kernel has ended, and its variables are lost.]",
    )
    text = "\n".join(part for part in parts if part) or "[no output]"
    if cell.ending is not Ending.ENDED_BY_HOST and (cell.error or cell.ending is not Ending.FINISHED):
        raise ToolError(text)
    return text
