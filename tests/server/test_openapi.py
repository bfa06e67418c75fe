import os
import subprocess
import sys

import trio

from appliance.control.operations import OPERATIONS
from tests.server.harness import TOKEN, in_turn, open_api


async def test_schemathesis_finds_no_server_error_and_no_undescribed_reply(sqlite_database, tmp_path):
    async with open_api(sqlite_database, in_turn()) as api:
        await api.run()
    # Without a worker, so that no generated request is carried out.
    async with open_api(sqlite_database) as api:
        document = await api.get("/openapi.json")
        described = {route["operationId"] for methods in document["paths"].values() for route in methods.values()}
        assert described >= OPERATIONS.keys()
        # Half of its calls then find a record. It would wait for the end of a stream, or of a long poll.
        ids = "[dictionaries.runs]\nvalues = ['r']\n[dictionaries.sessions]\nvalues = ['s']\n[parameters]\n"
        ids += "'query.wait' = 0\n"
        ids += "".join(f"'path.{n}_id' = {{dictionary = '{n}s', probability = 0.5}}\n" for n in ("run", "session"))
        (tmp_path / "schemathesis.toml").write_text(ids)
        options = "--seed 1 --max-examples 8 --phases fuzzing --exclude-operation-id events.follow"
        options += " --checks not_a_server_error,response_schema_conformance --generation-database none --no-color"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.http.base_url}/api/v1/openapi.json"]
        command += [*options.split(), "--header", f"x-lingxiao-token: {TOKEN}"]
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        done = await trio.run_process(
            command, cwd=tmp_path, env=environment, capture_stdout=True, stderr=subprocess.STDOUT, check=False
        )
        assert done.returncode == 0, done.stdout.decode()
        assert f"Tested: {len(described) - 1}".encode() in done.stdout
