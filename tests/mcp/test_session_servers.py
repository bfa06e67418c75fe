"""MCP servers that come with a request, as an editor's do."""

import json
import sys
from pathlib import Path

import pytest

from appliance import Forbidden, InvalidRequest
from appliance.eval import ToolCall
from tests.support.runtime import BOSS, echo, open_runtime, turns

SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("example_server.py"))]}
ADD = turns(ToolCall("calc_add", {"a": 2, "b": 3}), echo)


async def test_a_sessions_servers_give_it_tools_and_their_keys_stay_out_of_the_journal(sqlite_database):
    async with open_runtime(sqlite_database, ADD) as runtime:
        state = await runtime.run(who=BOSS, mcp={"calc": SERVER | {"env": {"KEY": "hush-hush"}}})
        assert state.waits[0].tool == "calc_add"
        assert "5" in (await runtime.answer(state, BOSS, decision="approve")).answer
        assert "hush-hush" not in json.dumps(await runtime.journal(who=BOSS))

        elsewhere = await runtime.run(who=BOSS, id="r2", session_id="another")
        assert "there is no tool `calc_add`" in elsewhere.answer


async def test_only_the_operator_may_name_servers_and_a_typo_is_refused(sqlite_database):
    async with open_runtime(sqlite_database) as runtime:
        with pytest.raises(Forbidden, match="operator"):
            await runtime.send(mcp={"calc": SERVER})
        with pytest.raises(InvalidRequest, match=r"mcp\.calc\.command"):
            await runtime.send(who=BOSS, mcp={"calc": {"comand": "x"}})
