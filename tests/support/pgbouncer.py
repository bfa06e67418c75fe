"""A throwaway PgBouncer in transaction mode, with every other pooling setting at its default."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from tests.support.daemon import HOST, Daemon
from tests.support.postgres import accepts
from tests.support.programs import find_program

_SETTINGS = """
[databases]
* = host={server.hostname} port={server.port}

[pgbouncer]
pool_mode = transaction
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {users}
"""


@contextmanager
def open_pgbouncer(database_url: str) -> Iterator[str]:
    """Yield the URL of the same database through the pooler."""
    program = find_program("pgbouncer")
    server = urlsplit(database_url)
    with closing(Daemon("pgbouncer", kill_signal=signal.SIGKILL)) as daemon:
        users = daemon.write("users", f'"{server.username}" ""\n')
        settings = _SETTINGS.format(server=server, host=HOST, port=daemon.port, users=users)
        pooled_url = server._replace(netloc=f"{server.username}@{HOST}:{daemon.port}").geturl()
        daemon.start([program, daemon.write("pgbouncer.ini", settings)], is_ready=lambda: accepts(pooled_url))
        yield pooled_url
