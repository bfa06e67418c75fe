"""What the memory tests share."""

import json
import subprocess

from appliance import Tenant
from appliance.eval import ToolCall
from tests.support.runtime import ME
from tests.support.sql import is_sqlite, query, sqlite_path

SECRET = "zanzibarquokka"
FACT = f"The spare key is under the {SECRET} statue."
TOOLS = ("memory_search", "memory_read", "memory_write", "memory_forget")
WITH_MEMORY = {"tenants": {ME.tenant_id: Tenant(tools=(*TOOLS, "delegate", "ask", "act"))}}


def write(path="key.md", body=FACT, **more):
    return ToolCall("memory_write", {"path": path, "body": body, **more})


def search(question="Where is the spare key?", **more):
    return ToolCall("memory_search", {"query": question, **more})


def forget(path="key.md", **more):
    return ToolCall("memory_forget", {"path": path, **more})


def by_request(**scripts):
    """A line for each turn of each request, by its text. It keeps the prompts."""

    def script(messages):
        script.prompts.append(messages)
        asked = max(index for index, message in enumerate(messages) if message.text in scripts)
        lines = [*scripts[messages[asked].text], "Done."]
        line = lines[min(sum(message.role == "assistant" for message in messages[asked:]), len(lines) - 1)]
        return line(messages) if callable(line) else line

    script.prompts = []
    return script


def paths_in(result):
    return [document["path"] for document in json.loads(result)["documents"]]


def traces(database, text=SECRET):
    """Where the text still is: the files of SQLite, or the tables of PostgreSQL."""
    if is_sqlite(database):
        file = sqlite_path(database)
        return [path.name for path in file.parent.glob(f"{file.name}*") if path.is_file() and _holds(path, text)]
    tables = [name for (name,) in query(database, "select tablename from pg_tables where schemaname = 'lingxi'")]
    found = [f"select '{name}' from lingxi.{name} t where strpos(t::text, '{text}') > 0" for name in tables]
    return [name for (name,) in query(database, " union ".join(found))]


def _holds(path, text):
    # By another process: closing any descriptor of the file here would drop SQLite's locks on it.
    return subprocess.run(["grep", "-qaF", text, path], check=False).returncode == 0
