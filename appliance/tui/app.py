"""The screen: it redraws from the client's view when that changes, and hands keys to the desk."""

import contextlib
import re
import time
from collections.abc import Awaitable
from typing import Any, ClassVar

import msgspec
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.notifications import SeverityLevel
from textual.timer import Timer

from appliance.domain.errors import ApplianceError, InvalidRequest
from appliance.domain.waits import Wait, WaitKind
from appliance.tui.commands import COMMANDS, KEYS, draw_key, palette
from appliance.tui.composer import Composer
from appliance.tui.desk import Desk
from appliance.tui.outline import roots
from appliance.tui.paint import BAD, BLANK, BOLD, CAUTION, DIM, PLAIN, Lines, prose
from appliance.tui.pane import Entry, Pane
from appliance.tui.status import Bar, place_of, status_line, title_line
from appliance.tui.team import team_entries
from appliance.tui.transcript import Transcript
from appliance.tui.waits import WaitCard
from appliance.ui import RUNTIME_STATE, Changes, Connection, ConnectionStatus, SessionView
from appliance.ui.reducer import DRAFTS, HEARTBEATS, OUTPUTS
from appliance.ui.replies import parse_reply
from appliance.ui.team import task_name
from appliance.ui.text import visible

_FRAME_SECONDS = 0.07
_WIDE = 110
# The two bars, a line of the conversation, a notice, and the composer in its frame.
_OTHER_LINES = 7
_NOTICE_SECONDS, _AGAIN_SECONDS, _INBOX_SECONDS = 8.0, 2.0, 5.0
_NOTICE_STYLES = {"information": PLAIN, "warning": CAUTION, "error": BAD}
# A path such as /etc/hosts is no command.
_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.DOTALL)
_BARE_REPLY = re.compile(r"[ynswxt]|yes|no|ok|allow|approve|deny", re.IGNORECASE)


class Tui(App[None], inherit_bindings=False):
    CSS_PATH = "screen.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+q", "quit", priority=True),
        Binding("ctrl+c", "interrupt", priority=True),
        Binding("ctrl+r", "main('respond')", priority=True),
        Binding("ctrl+t", "main('team')", priority=True),
        Binding("ctrl+o", "main('unfold')", priority=True),
        Binding("ctrl+p", "main('palette')", priority=True),
        Binding("ctrl+n", "main('queue')"),
        Binding("escape", "main('escape')", priority=True),
        Binding("f1", "main('help')"),
    ]

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.theme, self.animation_level = "ansi-dark", "none"
        self.desk = desk
        self.transcript, self.team, self.card = Transcript(), Pane(id="team"), WaitCard()
        self.composer = Composer(self._submit, self._earlier_requests, self.transcript)
        self._title_bar, self._status_bar, self._notice = Bar("title"), Bar("status"), Pane(id="notice")
        self._frame = Vertical(self.composer, id="frame")
        self._notice.can_focus = self._notice.display = self.team.display = False
        self._notice_timer: Timer | None = None
        self._pending, self._next_frame = Changes(), 0.0
        self._rung: set[str] = set()
        self._waiting_elsewhere = 0
        self._loading_older = self._was_away = self._held_back = False
        # The key that must be pressed again to take effect, and until when.
        self._armed = "", 0.0
        # The question that was on screen when the person began to type, and that Enter therefore answers.
        self._answering: Wait | None = None

    def compose(self) -> ComposeResult:
        yield self._title_bar
        with Horizontal(id="middle"):
            yield from (self.transcript, self.team)
        yield from (self.card, self._notice, self.composer.completions, self._frame, self._status_bar)

    def on_mount(self) -> None:
        self._main = self.screen
        self._main.set_focus(self.composer)
        client = self.desk.client
        self._unsubscribe = [client.subscribe(RUNTIME_STATE, self._hear), client.watch_connection(self._hear_link)]
        self.set_interval(
            _INBOX_SECONDS, lambda: self.run_worker(self._look_elsewhere(), group="inbox", exclusive=True)
        )
        self.run_worker(self._look_elsewhere(), group="inbox")
        self.redraw()

    def on_unmount(self) -> None:
        for unsubscribe in self._unsubscribe:
            unsubscribe()

    def attempt(self, work: Awaitable[object], typed: str = "") -> None:
        """Do it without holding up the keyboard. A refusal is one line, and gives back what was typed."""

        async def run() -> None:
            try:
                await work
            except ApplianceError as error:
                self.notify(str(error)[:1].upper() + str(error)[1:], severity="error")
                self.give_back(typed)
            self.redraw()

        self.run_worker(run())

    def give_back(self, text: str) -> None:
        if text:
            self.composer.put("\n".join(filter(None, (self.composer.text, visible(text)))))

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(visible(text))
        self.notify("Copied, if the terminal allows that.")

    def notify(self, message: str, *, severity: SeverityLevel = "information", **options: Any) -> None:
        """A line above the composer. A toast would cover the conversation, and obey markup."""
        self._notice.display = bool(message)
        self._notice.show([Entry("only", prose, (message, _NOTICE_STYLES[severity]))])
        if self._notice_timer:
            self._notice_timer.stop()
        if message and (seconds := options.get("timeout", _NOTICE_SECONDS)):
            self._notice_timer = self.set_timer(seconds, lambda: self.notify(""))

    # From the client to the screen.

    def _hear(self, view: SessionView, changes: Changes) -> None:
        if view is self.desk.view:
            if not self._pending:
                self.call_later(self._await_frame)
            self._pending.absorb(changes)

    def _await_frame(self) -> None:
        self.set_timer(max(self._next_frame - time.monotonic(), 0.001), self._draw_changes)

    def _draw_changes(self) -> None:
        changes, self._pending, began = self._pending, Changes(), time.monotonic()
        if self.desk.view and self.desk.view.deleted:
            self.notify("The session was deleted elsewhere. This is a new one.", severity="warning")
            self.desk.view = self.desk.task = None
        if changes.reset or any(name not in (DRAFTS, OUTPUTS, HEARTBEATS) for name, _ in changes.keys):
            self.redraw()
        else:
            self.transcript.present(self.desk.view, self.desk.task, reordered=False)
        # However fast frames come and however slow they are to draw, most of the time is the keyboard's.
        self._next_frame = time.monotonic() + max(_FRAME_SECONDS, 4 * (time.monotonic() - began))

    def _hear_link(self, connection: Connection) -> None:
        self.call_later(self._show_link, connection)

    def _show_link(self, connection: Connection) -> None:
        if connection.status is ConnectionStatus.CLOSED:
            self.exit()
        elif connection.status is ConnectionStatus.RECONNECTING:
            self._tell_outage()
        elif self._was_away:
            self._held_back = False
            self.notify("Connected again, and up to date.")
        self._was_away = connection.status is not ConnectionStatus.CONNECTED
        self._draw_bars()

    def _tell_outage(self) -> None:
        held = " What you sent goes out once it is back." if self._held_back else ""
        self.notify(f"Reconnecting.{held} ({self.desk.client.connection.cause})", severity="warning", timeout=0)

    async def _look_elsewhere(self) -> None:
        with contextlib.suppress(ApplianceError):
            waits = await self.desk.on_trio(self.desk.client.list_waits())
            here = self.desk.view and self.desk.view.id
            self._waiting_elsewhere = len({wait.session_id for wait in waits} - {here})
            self._ring_for({wait.id for wait in waits})
            self._draw_bars()

    def _ring_for(self, waits: set[str]) -> None:
        if waits - self._rung:
            self._rung |= waits
            self.bell()

    def redraw(self) -> None:
        desk, view = self.desk, self.desk.view
        if not view or desk.task not in view.state["runs"]:
            desk.task = None
        self.transcript.present(view, desk.task, reordered=True)
        if not view or not view.state["runs"]:
            self.transcript.show([Entry("only", _draw_welcome, (place_of(desk.folder),))])
        self.team.show(team_entries(view, desk.task) if view else [])
        self._place_team()
        self._draw_wait()
        self._draw_bars()

    def _place_team(self) -> None:
        self.team.display = bool(self.team.choices()) and (self.size.width >= _WIDE or self.team.has_focus)

    def _draw_wait(self, step: int = 0) -> None:
        view = self.desk.view
        records = {wait["id"]: wait for wait in view.open_waits} if view else {}
        ids, shown = list(records), self.card.wait and self.card.wait.id
        if not view or not ids:
            return self.card.present(None, "", "")
        place = (ids.index(shown) + step) % len(ids) if shown in ids else 0
        wait = msgspec.convert(records[ids[place]], Wait)
        task = task_name(view.state, wait.run_id)
        self.card.present(wait, task, f"{place + 1} of {len(ids)}" if ids[1:] else "", asked_for=bool(step))
        self._fit_card()
        return self._ring_for(set(ids))

    def _fit_card(self) -> None:
        self.card.fit(self.size.height - _OTHER_LINES - max(self.composer.size.height - 1, 0))

    def _draw_bars(self) -> None:
        self._title_bar.present(*title_line(self.desk, self.size.width))
        self._status_bar.present(*status_line(self.desk, self._waiting_elsewhere, self.size.width))
        self._draw_hints()

    def _draw_hints(self) -> None:
        wait = self.card.wait
        if not self.composer.text:
            self._answering = wait if wait and wait.kind is WaitKind.INPUT else None
        if self._answering:
            prompt, hints = "Type your answer", ["enter answers"]
        elif self.desk.addressee:
            prompt = "Steer this task" if self.desk.task else "Steer the run"
            prompt = "ctrl+r responds to the above. Or type here to steer instead." if wait else prompt
            hints = ["enter steers", "^n queues", *([] if self.desk.task else ["esc esc stops"])]
        else:
            prompt, hints = "Ask for something, or / for commands", ["enter sends", "^j new line"]
        hints += ["^t team"] if self.team.choices() else []
        if not self.transcript.following:
            hints = [hints[0], "esc: down to the latest"]
        if self.transcript.has_focus or self.team.has_focus:
            hints = ["↑↓ choose", "enter shows it" if self.team.has_focus else "enter unfolds", "esc back"]
        subtitles = {self._frame: " · ".join(hints), self.card: self.card.hint()}
        for box, subtitle in subtitles.items():
            if box.border_subtitle != subtitle:
                box.border_subtitle = subtitle
        self.composer.placeholder = prompt

    def on_resize(self) -> None:
        self.call_after_refresh(self.redraw)

    def on_descendant_focus(self) -> None:
        self._place_team()
        self._draw_hints()

    def on_text_area_changed(self) -> None:
        if self.card.wait:
            self.call_after_refresh(self._fit_card)
        self._draw_hints()

    def on_pane_moved(self) -> None:
        self._draw_hints()

    # From the keyboard to the desk.

    def _earlier_requests(self) -> list[str]:
        if not (view := self.desk.view):
            return []
        own = set(roots(view))
        messages = (each for each in view.state["messages"].values() if each["run_id"] in own and "from" not in each)
        return [visible(message["text"]) for message in messages if message["role"] == "user"]

    def _submit(self, *, queue: bool = False) -> None:
        if not self.composer.text.strip():
            return
        question, typed = self._answering, self.composer.take()
        if self.card.wait and not question and _BARE_REPLY.fullmatch(typed.strip()):
            # It would steer the run, and void the very approval that it was meant for.
            self.notify("Text typed here answers nothing. Press ctrl+r, and then the key.", severity="warning")
            return
        if self._was_away:
            self._held_back = True
            self._tell_outage()
        else:
            self.notify("")
        if command := _COMMAND.fullmatch(typed.rstrip()):
            self.attempt(self._run_command(command[1], command[2] or ""), typed if command[2] else "")
        elif question and not queue:
            self.card.note_answered(question)
            self.attempt(self._answer(question, parse_reply(question, typed)), typed)
        else:
            self.attempt(self.desk.send(typed.strip(), queue=queue), typed)
            self.transcript.jump_to_end()

    async def _run_command(self, name: str, argument: str) -> None:
        if name not in COMMANDS:
            raise InvalidRequest(
                f"there is no command /{name}; /help lists them. To send it as text, start with a space."
            )
        await COMMANDS[name].run(self, argument)

    async def _answer(self, wait: Wait, fields: dict[str, Any] | None) -> None:
        client = self.desk.client
        await self.desk.on_trio(
            client.answer_wait(wait_id=wait.id, **fields) if fields else client.cancel_run(wait.run_id)
        )

    def on_wait_card_answered(self, event: WaitCard.Answered) -> None:
        self.attempt(self._answer(event.wait, event.fields))

    def on_pane_chosen(self, event: Pane.Chosen) -> None:
        if event.pane is self.team:
            self.desk.task = event.key or None
            self._main.set_focus(self.composer)
            self.redraw()
        elif event.key in COMMANDS:
            self.composer.put(f"/{event.key} ")

    def on_transcript_wants_older(self) -> None:
        async def load(view: SessionView) -> None:
            try:
                await self.desk.on_trio(self.desk.client.load_older(view))
            finally:
                self._loading_older = False

        if self.desk.view and not self._loading_older:
            self._loading_older = True
            self.attempt(load(self.desk.view))

    async def on_event(self, event: events.Event) -> None:
        """A key that moves the focus acts here, before the next one is routed: over SSH, keys come in bursts."""
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded and len(self.screen_stack) == 1:
            key, is_text = (event.key, event.is_printable) if isinstance(event, events.Key) else ("", True)
            if self.card.handles(key, is_text=is_text):
                return self._draw_hints()
            if is_text and self.focused in (self.transcript, self.team, None):
                self._main.set_focus(self.composer)
        if isinstance(event, events.Paste):
            event.text = visible(re.sub(r"\r\n?", "\n", event.text))
        return await super().on_event(event)

    def action_focus_next(self) -> None:
        """Never to the card: a tab in pasted text must not lead to an approval."""
        if self.screen is self._main:
            self._main.set_focus(self.transcript if self.focused is self.composer else self.composer)

    action_focus_previous = action_focus_next

    def action_interrupt(self) -> None:
        if selected := self.screen.get_selected_text() or self.composer.selected_text:
            self.copy(selected)
            self.screen.clear_selection()
        elif self.screen is not self._main:
            self.screen.dismiss(None)
        elif self.composer.text:
            self.composer.take()
        elif self._pressed_again("ctrl+c", "leave. Runs go on"):
            self.exit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "main" or self.screen is self._main

    def action_main(self, action: str) -> None:
        """The keys that mean nothing while a dialog is open."""
        match action:
            case "respond":
                self._respond()
            case "team":
                self._visit_team()
            case "escape":
                self._escape()
            case "unfold":
                self.transcript.toggle_all()
            case "queue":
                self._submit(queue=True)
            case "palette":
                self.attempt(palette(self))
            case _:
                self.attempt(self._run_command(action, ""))

    def _respond(self) -> None:
        self._draw_wait(step=int(self.card.has_focus_within))
        if self.card.wait:
            self.card.take_keyboard()
        else:
            self.notify("Nothing in this session is waiting for you.")

    def _visit_team(self) -> None:
        if self.team.has_focus:
            self._main.set_focus(self.composer)
        elif self.team.choices():
            self.team.display = True
            self._main.set_focus(self.team)
            self.team.point_at(self.desk.task or "")
        else:
            self.notify("No request of this session has a team.")

    def _escape(self) -> None:
        if self.focused is not self.composer:
            self._main.set_focus(self.composer)
        elif not self.transcript.following:
            self.transcript.jump_to_end()
        elif self.desk.task:
            self.desk.task = None
            self.redraw()
        elif self.desk.addressee and self._pressed_again("esc", "stop the run"):
            self.attempt(self._run_command("stop", ""))

    def _pressed_again(self, key: str, effect: str) -> bool:
        again = self._armed[0] == key and time.monotonic() < self._armed[1]
        self._armed = "" if again else key, time.monotonic() + _AGAIN_SECONDS
        self.notify("" if again else f"Press {key} again to {effect}.", timeout=_AGAIN_SECONDS)
        return again


def _draw_welcome(width: int, place: str) -> Lines:
    lines = [
        BLANK,
        *prose(width, "lingxi-appliance", BOLD),
        *prose(width, f"This session works in {place}.", DIM),
        BLANK,
    ]
    commands = [(f"/{name}", COMMANDS[name].summary) for name in ("sessions", "permission", "help")]
    return lines + [line for each in (*commands, ("ctrl+d", KEYS["ctrl+d"])) for line in draw_key(width, *each)]
