"""Asking the person at the terminal."""

import contextlib
import os
import sys
import termios

import trio

from appliance.cli.client import Client
from appliance.cli.screen import ALARM, BOLD, CAUTION, DIM, Screen
from appliance.cli.text import note
from appliance.control import operations
from appliance.domain.errors import Conflict, Forbidden, InvalidRequest
from appliance.domain.waits import Wait
from appliance.ui.replies import details_of, headline_of, parse_reply, remarks_on, reply_prompt

_STDIN = 0
# A terminal gives one line a read, of at most a few thousand bytes.
_LINE_BYTES = 65536


def at_terminal() -> bool:
    """Whether a person can see a question and answer it. A background job would be stopped for reading."""
    if not (os.isatty(_STDIN) and sys.stderr.isatty()):
        return False
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    return True


def show_wait(wait: Wait, task: str) -> None:
    screen, headline = Screen(), headline_of(wait)
    screen.say()
    screen.say(
        f"[{task}] {headline}" if task else headline, ALARM if "UNSANDBOXED" in (wait.caution or "") else CAUTION | BOLD
    )
    if details := details_of(wait):
        screen.quote(details, diff=(wait.preview or "").startswith("--- "))
    for remark in remarks_on(wait):
        screen.say(remark, DIM)


async def ask(client: Client, wait: Wait, task: str = "") -> bool:
    """Whether the wait is closed now. Ctrl-D leaves it open."""
    show_wait(wait, task)
    while (reply := await read_line(reply_prompt(wait))) is not None:
        try:
            await client.call(operations.answer_wait, wait_id=wait.id, **parse_reply(wait, reply))
        except (InvalidRequest, Forbidden) as error:
            note(f"Not accepted: {error}. Ctrl-D leaves this for later.")
            continue
        except Conflict as error:
            note(f"Too late: {error}.")
        return True
    return False


async def read_line(prompt: str) -> str | None:
    print(prompt, end="", file=sys.stderr, flush=True)
    line = b""
    try:
        await trio.lowlevel.wait_readable(_STDIN)
        with contextlib.suppress(OSError):
            line = os.read(_STDIN, _LINE_BYTES)
    finally:
        if not line.endswith(b"\n"):
            # What was half typed for this question must not answer the next.
            with contextlib.suppress(termios.error):
                termios.tcflush(_STDIN, termios.TCIFLUSH)
            note("")
    return line.decode(errors="replace") if line else None
