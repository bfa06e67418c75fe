"""Calling an operation and printing its result. The imports are late, so that `--help` answers at once."""

import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from appliance.cli.configuration import Configuration
    from appliance.cli.exits import Exit
    from appliance.control.operations import Operation, Output


async def call_operation(config: "Configuration", operation: "Operation[Output]", /, **fields: Any) -> "Output":
    from appliance.cli.connecting import Need, connect

    async with connect(config, Need.RECORDS) as client:
        return await client.call(operation, **fields)


async def call_named(config: "Configuration", operation: str, /, **fields: Any) -> Any:
    from appliance.control.operations import OPERATIONS

    return await call_operation(config, OPERATIONS[operation], **fields)


def print_result(value: object, text: str, *, as_json: bool) -> "Exit":
    from appliance.cli.exits import Exit
    from appliance.cli.text import visible_json
    from appliance.ui.text import visible

    print(visible_json(value) if as_json else visible(text))
    return Exit.OK


def as_table(rows: Sequence[Sequence[str]]) -> str:
    from appliance.ui.text import visible

    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def local_time(timestamp: str) -> str:
    return f"{datetime.datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}"
