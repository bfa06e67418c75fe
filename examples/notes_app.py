"""A FastAPI product with an agent that files its users' notes.

    export NOTES_DATABASE=postgresql:///notes WEBHOOK_SECRET="whsec_$(openssl rand -base64 32)"
    lingxi-appliance serve --database $NOTES_DATABASE --config examples/notes.toml
    uvicorn examples.notes_app:app

The product and the appliance share one database. So a ticket and its run are one commit, and so are a note and the
receipt of the tool call that wrote it.
"""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

import psycopg
from fastapi import Body, FastAPI, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from psycopg.rows import dict_row
from standardwebhooks import Webhook, WebhookVerificationError

from appliance import ApplianceError, Budget, Identity, enqueue_in

SCHEMA = """
create table if not exists tickets (id serial primary key, owner text, status text default 'open', answer text);
create table if not exists notes (ticket integer references tickets, text text)"""

# Stands for the product's own sign-in.
User = Annotated[str, Header(alias="x-user")]


def connect() -> psycopg.Connection[dict[str, Any]]:
    return psycopg.connect(os.environ["NOTES_DATABASE"], row_factory=dict_row)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with connect() as db:
        db.execute(SCHEMA)
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/tickets")
def open_ticket(user: User, text: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
    try:
        with connect() as db:
            [ticket] = db.execute("insert into tickets (owner) values (%s) returning *", [user])
            enqueue_in(db, Identity("notes", user), text, metadata={"ticket": ticket["id"]}, budget=Budget(calls=20))
    except ApplianceError as error:
        raise HTTPException(400, str(error)) from None
    return ticket


@app.get("/tickets/{id}")
def read_ticket(user: User, id: int) -> dict[str, Any]:
    notes = "array(select text from notes where ticket = id) as notes"
    with connect() as db:
        for ticket in db.execute(f"select *, {notes} from tickets where id = %s and owner = %s", [id, user]):
            return ticket
    raise HTTPException(404)


@app.post("/webhook", status_code=204)
async def hear_from_appliance(request: Request) -> None:
    try:
        event = Webhook(os.environ["WEBHOOK_SECRET"]).verify(await request.body(), dict(request.headers))
    except (WebhookVerificationError, ValueError):
        raise HTTPException(401, "the signature does not match") from None
    await run_in_threadpool(record_progress, event["data"]["metadata"].get("ticket"), event["data"]["run"])


def record_progress(ticket: int | None, run: dict[str, Any]) -> None:
    """A delivery may come twice, so this only sets values."""
    with connect() as db:
        db.execute("update tickets set status = %s, answer = %s where id = %s", [run["status"], run["answer"], ticket])
