"""What the person has open and has chosen, and the operations that act on it."""

import asyncio
import ssl
from typing import Any

import attrs

from appliance.domain.agents import DEFAULT_AGENT
from appliance.domain.errors import Conflict
from appliance.domain.outcomes import Obligation
from appliance.domain.requests import Permission
from appliance.domain.runs import ENDED
from appliance.tui.loops import OnTrio
from appliance.tui.outline import roots
from appliance.ui import LiveClient, SessionView
from appliance.ui.reducer import Record


@attrs.frozen
class UsualPermission:
    """What an agent's request gets that asks for none."""

    in_home: Permission
    in_folder: Permission


@attrs.define
class Desk:
    client: LiveClient
    on_trio: OnTrio
    # Where a new session works: a host folder, or "" for a home of its own. None leaves it to the appliance.
    workspace: str | None = None
    # The appliance's default, to show until a reply names its own.
    model: str | None = None
    # None until a new session's first request, so that looking around leaves no empty session behind.
    view: SessionView | None = None
    # For the connections that the live client does not make.
    tls: ssl.SSLContext | None = None
    # Those that a person can choose.
    agents: dict[str, UsualPermission] = attrs.Factory(dict)
    # The task whose conversation is shown.
    task: str | None = None
    # Fields for the requests to come.
    chosen: dict[str, Any] = attrs.Factory(dict)
    # Requests go out in the order in which they were typed, and to the session in which they were.
    _turn: asyncio.Lock = attrs.Factory(asyncio.Lock)

    @property
    def folder(self) -> str | None:
        return self.view.session.get("workspace") if self.view else self.workspace

    @property
    def latest_run(self) -> Record:
        ids = roots(self.view) if self.view else []
        return self.view.state["runs"][ids[-1]] if self.view and ids else {}

    @property
    def terms(self) -> dict[str, Any]:
        """A session goes on with the agent and permission of its latest request, unless others are chosen."""
        latest = self.latest_run
        agent = latest.get("agent_id") if latest.get("agent_id") in self.agents else None
        return {"agent_id": agent, "permission": latest.get("permission")} | self.chosen

    @property
    def permission(self) -> str:
        terms = self.terms
        agent = self.agents.get(terms["agent_id"] or DEFAULT_AGENT)
        usual = agent and (agent.in_folder if self.folder else agent.in_home)
        return str(terms["permission"] or usual or "")

    @property
    def addressee(self) -> str | None:
        """The unfinished run that is in view."""
        if self.view and self.task:
            return None if self.view.state["runs"][self.task]["status"] in ENDED else self.task
        return self.view.session.get("active_run") if self.view else None

    async def open(self, session_id: str | None) -> None:
        async with self._turn:
            previous = self.view
            self.view = await self.on_trio(self.client.follow(session_id)) if session_id else None
            self.task, self.chosen = None, {}
            if previous and previous is not self.view:
                await self.on_trio(self.client.unfollow(previous.id))

    async def send(self, text: str, *, queue: bool = False) -> None:
        """Steer the run in view, or else make a request."""
        async with self._turn:
            if not queue and (run_id := self.addressee):
                try:
                    await self.on_trio(self.client.revise_run(run_id, text))
                    return
                except Conflict:
                    # The run has ended meanwhile. What was meant for one task is no request of its own.
                    if self.task:
                        raise
            place = {"session_id": self.view.id} if self.view else {"workspace": self.workspace}
            run = await self.on_trio(self.client.create_run(text, **self.terms | place))
            self.view, self.task = self.view or await self.on_trio(self.client.follow(run.session_id)), None

    def require_check(self, command: str) -> None:
        self.chosen["obligations"] = (Obligation(command=command),) if command else None
