"""Tool output that is too long for the conversation, kept in pages that the model can ask for."""

import msgspec

from appliance.domain.codec import to_json
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction


def encode(pages: list[str]) -> list[str]:
    """As JSON, so that any character can be stored. Done by the caller, to spare the committer."""
    return [to_json(page) for page in pages]


def save(tx: Transaction, run: RunRow, action_id: str, encoded: list[str]) -> None:
    rows = [(run.session, action_id, number, text) for number, text in enumerate(encoded, start=1)]
    tx.execute("insert into lingxi.pages values (?, ?, ?, ?) on conflict do nothing", *rows)


def read(connection: Connection, session: int, action_id: str, page: int) -> tuple[str | None, int]:
    """A page's text, and how many pages there are."""
    where = "from lingxi.pages where session = ? and action = ?"
    [(count,)] = connection.query(f"select count(*) {where}", session, action_id)
    if not 1 <= page <= count:
        return None, count
    [(text,)] = connection.query(f"select text {where} and page = ?", session, action_id, page)
    return msgspec.json.decode(text), count


def read_all(connection: Connection, session: int, action_id: str) -> str:
    sql = "select text from lingxi.pages where session = ? and action = ? order by page"
    return "".join(msgspec.json.decode(text) for (text,) in connection.query(sql, session, action_id))
