"""The operator's way in: the `keys` commands, and a server that a variable gave its model."""

import re

import httpx2

from tests.cli.shell import open_shell
from tests.gateway.site import CHAT, HELLO


def test_a_key_from_the_command_line_reaches_the_configured_model_until_it_is_revoked(tmp_path):
    with open_shell(tmp_path) as shell:
        _, url = shell.serve("--workers", "0", "--no-browser")
        key = shell.run("keys", "create", "search", "--rpm", "9", "--budget", "tokens=50000", "--days", "1")
        assert shell.run("keys", "change", "search", "--remove", "expiry", "--period", "daily").returncode == 0
        with httpx2.Client(headers={"x-api-key": key.stdout.strip()}, trust_env=False) as client:
            asked = {"url": f"{url}/llm/{CHAT}", "json": {"model": "fake", "messages": HELLO, "stream": True}}
            assert client.post(**asked).status_code == 200
            assert re.search(r"search +fake +1 +15 +unpriced", shell.run("keys", "spend", "search").stdout)
            assert shell.run("keys", "revoke", "search").returncode == 0
            assert client.post(**asked).status_code == 401
        assert re.search(r"search +revoked .* 9 rpm, tokens=50000 daily$", shell.run("keys").stdout)
