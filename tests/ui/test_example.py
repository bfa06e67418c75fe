"""The FastAPI example under Uvicorn, beside a real appliance on PostgreSQL."""

import contextlib
import socket
import threading
from pathlib import Path

import httpx2
import uvicorn

from examples import notes_app
from tests.cli.shell import calls, echo, open_shell
from tests.support.sql import query

EXAMPLES = Path(notes_app.__file__).parent


@contextlib.contextmanager
def serving(listener):
    server = uvicorn.Server(uvicorn.Config(notes_app.app, log_config=None))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def test_a_ticket_gets_its_note_and_its_answer_and_a_refused_one_leaves_nothing(
    postgres_database, tmp_path, monkeypatch
):
    monkeypatch.setenv("NOTES_DATABASE", postgres_database)
    monkeypatch.setenv("WEBHOOK_SECRET", "whsec_" + "c2VjcmV0" * 4)
    recorded, record = threading.Event(), notes_app.record_progress
    monkeypatch.setattr(notes_app, "record_progress", lambda *news: (record(*news), recorded.set()))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = (EXAMPLES / "notes.toml").read_text().replace("http://127.0.0.1:8000", url)
    (tmp_path / "notes.toml").write_text(config.replace("notes_tools.py", str(EXAMPLES / "notes_tools.py")))
    with (
        serving(listener),
        open_shell(tmp_path) as shell,
        httpx2.Client(base_url=url, headers={"x-user": "ann"}, trust_env=False, verify=False, timeout=60) as http,
    ):
        shell.provider.script(calls("add_note", text="milk"), echo)
        shell.serve("--database", postgres_database, "--config", "notes.toml")
        assert http.post("/tickets", json={"text": " "}).json() == {"detail": "text is empty"}
        assert query(postgres_database, "select * from tickets") == []

        ticket = http.post("/tickets", json={"text": "Note: milk."}).json()
        assert recorded.wait(60)
        done = ticket | {"status": "completed", "answer": "Heard: filed", "notes": ["milk"]}
        assert http.get(f"/tickets/{ticket['id']}").json() == done
        assert http.post("/webhook", json={"data": {}}).status_code == 401
