"""Whether a run that has ended did what its case asks."""

import shutil
import tempfile
from pathlib import Path

import attrs
import regex
import trio

from appliance.domain.actions import ActionStatus
from appliance.domain.codec import to_json
from appliance.domain.errors import ToolError
from appliance.domain.runs import RunState, Status
from appliance.eval.benchmark import HiddenCheck, has_arguments
from appliance.eval.gates import Evidence
from appliance.sandbox import Access, Ending, Sandbox
from appliance.sandbox.files import Workspace

_LARGEST_FILE = 16_000_000
_QUOTED_CHARACTERS = 300
_MATCH_SECONDS = 5


@attrs.frozen
class Problem:
    text: str
    # What a proposer may be told. Its strategy reaches the agent, so this never has what a hidden check expects.
    hint: str


@attrs.frozen
class Grader:
    sandbox: Sandbox
    # For the copies in which commands run.
    scratch: Path
    seconds: float

    async def problems(self, state: RunState, evidence: Evidence) -> list[Problem]:
        if state.status is not Status.COMPLETED or state.outcome is None:
            cause = state.error.message if state.error else "It went past the budget for one run."
            return [Problem(cause, cause)]
        unmet = [f"{check.name}: {_tail(check.evidence)}" for check in state.outcome.checks if not check.passed]
        problems = [Problem(text, text) for text in unmet]
        for check in evidence.case.checks:
            if text := await self._fault(check, state, evidence):
                problems.append(Problem(text, check.hint or f"A hidden check of {_subject(check)} failed."))
        return problems

    async def _fault(self, check: HiddenCheck, state: RunState, evidence: Evidence) -> str | None:
        if check.called:
            done = (c for c in evidence.calls.values() if c["status"] == ActionStatus.SUCCEEDED)
            if any(c["name"] == check.called and has_arguments(c["arguments"], check.arguments) for c in done):
                return None
            arguments = f" with {to_json(check.arguments)}" if check.arguments else ""
            return f"No call to `{check.called}`{arguments} succeeded."
        try:
            if check.command:
                return await self._run(check.command, evidence)
            text = await trio.to_thread.run_sync(_read, evidence.workspace, check.file) if check.file else state.answer
        except (ToolError, OSError) as error:
            return f"The check of {_subject(check)} could not be made: {error}"
        if fault := await trio.to_thread.run_sync(_compare, check, text):
            return f"{check.file or 'The answer'} {fault}: {_tail(text)!r}"
        return None

    async def _run(self, command: str, evidence: Evidence) -> str | None:
        """In a copy, so that the check's own files are never in the workspace, and the evidence stays as it is."""
        self.scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            copy = Path(folder, "workspace")
            await trio.to_thread.run_sync(_copy, evidence, copy)
            result = await self.sandbox.run(command, Access(copy, hidden=evidence.private), timeout=self.seconds)
        if result.ending is Ending.FINISHED and not result.exit_code:
            return None
        how = f"exited with {result.exit_code}" if result.ending is Ending.FINISHED else "was stopped at a limit"
        return f"`{_tail(command)}` {how}: {_tail(result.output.text)}".removesuffix(": ")


def _copy(evidence: Evidence, copy: Path) -> None:
    shutil.copytree(evidence.workspace, copy, symlinks=True)
    files = Workspace(copy)
    for path, content in evidence.case.check_files.items():
        files.write(path, content)


def _read(workspace: Path, path: str) -> str:
    with Workspace(workspace).open_for_reading(path) as file:
        return file.read(_LARGEST_FILE).decode(errors="replace")


def _compare(check: HiddenCheck, text: str) -> str | None:
    if check.contains is not None and check.contains.casefold() not in text.casefold():
        return f"does not contain {check.contains!r}"
    if check.lacks is not None and check.lacks.casefold() in text.casefold():
        return f"contains {check.lacks!r}"
    if check.equals is not None and check.equals.strip() != text.strip():
        return f"is not {check.equals!r}"
    try:
        if check.matches is not None and not regex.search(check.matches, text, regex.M, timeout=_MATCH_SECONDS):
            return f"does not match `{check.matches}`"
    except TimeoutError:
        return f"took too long to match with `{check.matches}`"
    return None


def _subject(check: HiddenCheck) -> str:
    return "the calls" if check.called else "the workspace" if check.command else check.file or "the answer"


def _tail(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _QUOTED_CHARACTERS else f"…{text[-_QUOTED_CHARACTERS:]}"
