"""A benchmark: the shape of its file, and how that is read."""

import hashlib
import posixpath
import re
from pathlib import Path
from typing import Annotated, Any

import attrs
import msgspec
import regex

from appliance.control.validation import parse, parse_request, read_toml
from appliance.domain.agents import DEFAULT_AGENT
from appliance.domain.budgets import Budget
from appliance.domain.codec import digest, to_json
from appliance.domain.errors import ApplianceError, ConfigurationError
from appliance.domain.evaluations import Split
from appliance.domain.outcomes import Obligation
from appliance.domain.requests import OPERATOR, Permission
from appliance.tools.mcp.arguments import SchemaParser

_DEFAULT_BUDGET = Budget(calls=10_000, tokens=100_000_000, usd=10.0)
_TEXT_TESTS = ("contains", "lacks", "equals", "matches")
_PACKAGED = Path(__file__).with_name("example.toml")
# A wheel has the file inside the package, and a checkout beside it.
EXAMPLE = _PACKAGED if _PACKAGED.is_file() else Path(__file__).parents[2] / "config" / "benchmark.toml"

Text = Annotated[str, msgspec.Meta(min_length=1)]


@attrs.frozen(kw_only=True)
class HiddenCheck:
    """Made after the run has ended, so that the agent neither sees it nor gets another try."""

    # Of the answer, or of `file`.
    contains: Text | None = None
    lacks: Text | None = None
    equals: str | None = None
    matches: Text | None = None
    file: Text | None = None
    command: Text | None = None
    called: Text | None = None
    arguments: dict[str, Any] = attrs.Factory(dict)
    # All that a proposer is told of its failure.
    hint: str | None = None

    def __attrs_post_init__(self) -> None:
        kinds = (*_TEXT_TESTS, "command", "called")
        if len(given := [kind for kind in kinds if getattr(self, kind) is not None]) != 1:
            raise ConfigurationError(f"a check has exactly one of {', '.join(kinds)}")
        if self.file and given[0] not in _TEXT_TESTS:
            raise ConfigurationError(f"`file` goes with one of {', '.join(_TEXT_TESTS)}")
        if self.arguments and not self.called:
            raise ConfigurationError("`arguments` goes with `called`")
        _check_paths([self.file] if self.file else [])
        try:
            regex.compile(self.matches or "")
        except regex.error as error:
            raise ConfigurationError(f"`matches` is not a regular expression: {error}") from None


@attrs.frozen(kw_only=True)
class CannedResult:
    tool: str
    text: str
    # Only for calls that have these arguments.
    arguments: dict[str, Any] = attrs.Factory(dict)
    failed: bool = False


@attrs.frozen(kw_only=True)
class ToolOutline:
    """A tool that exists only in the evaluation, such as one of an MCP server."""

    description: str
    parameters: dict[str, Any] = attrs.Factory(lambda: {"type": "object"})
    approval: bool = False

    def __attrs_post_init__(self) -> None:
        try:
            SchemaParser(self.parameters)
        except ValueError as error:
            raise ConfigurationError(f"`parameters` cannot be used: {error}") from None


@attrs.frozen(kw_only=True)
class Case:
    id: str
    split: Split = Split.TARGET
    request: str
    permission: Permission | None = None
    metadata: dict[str, Any] | None = None
    obligations: tuple[Obligation, ...] = ()
    checks: tuple[HiddenCheck, ...] = ()
    # By path: the workspace at the start, and what is laid over a copy of it for the checks' commands.
    files: dict[str, str] = attrs.Factory(dict)
    check_files: dict[str, str] = attrs.Factory(dict)
    # Files, folders or patterns that the agent must leave as they are, and tools that it must not call.
    protected: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    # The person's part: the tools whose calls are approved, and the reply to any question.
    approve: tuple[str, ...] = ()
    reply: Annotated[str, msgspec.Meta(pattern=r"\S")] = "Nobody can answer now. Use your own judgement."
    results: tuple[CannedResult, ...] = ()

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,80}", self.id):
            raise ConfigurationError(f"the id {self.id[:100]!r} must be 1 to 80 letters, digits, dots, _ or -")
        if not self.request.strip():
            raise ConfigurationError("`request` is empty")
        parse_request(OPERATOR, self.request, {"metadata": self.metadata, "obligations": self.obligations})
        if not (self.checks or self.obligations):
            raise ConfigurationError("a case needs `checks` or `obligations`, or any answer would pass")
        _check_paths([*self.files, *self.check_files])
        _check_paths([pattern.rstrip("/") for pattern in self.protected], as_files=False)

    @property
    def fingerprint(self) -> str:
        """Of all that an agent is given, whatever the case is called."""
        return digest(self.request.split(), self.files, self.metadata, self.results)


@attrs.frozen(kw_only=True)
class Benchmark:
    name: str = "benchmark"
    agent: str = DEFAULT_AGENT
    repetitions: Annotated[int, msgspec.Meta(ge=1, le=100)] = 3
    # The share of each split's trials that must pass, when no candidate is compared.
    pass_rate: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    # For the whole evaluation, and for each run.
    budget: Budget = attrs.Factory(Budget)
    run_budget: Budget = attrs.Factory(Budget)
    tools: dict[str, ToolOutline] = attrs.Factory(dict)
    cases: tuple[Case, ...] = ()
    # Where it was read from, which no agent may see.
    source: str | None = None

    def __attrs_post_init__(self) -> None:
        if not self.cases:
            raise ConfigurationError("there are no cases: start each with [[cases]]")
        if self.budget.seconds is not None:
            raise ConfigurationError("an evaluation's budget has calls, tokens and usd; put `seconds` in `run_budget`")
        ids, alike = set(), dict[str, Case]()
        for case in self.cases:
            if case.id in ids:
                raise ConfigurationError(f"two cases have the id `{case.id}`")
            ids.add(case.id)
            if (twin := alike.setdefault(case.fingerprint, case)).split is not case.split:
                raise ConfigurationError(f"`{case.id}` repeats `{twin.id}`, so it is not held out from the target")

    @property
    def hash(self) -> str:
        """Of what decides a trial's result. Comments, layout, the name, the budget and the pass rate do not."""
        deciding = msgspec.json.decode(to_json((self.agent, self.repetitions, self.run_budget, self.tools, self.cases)))
        return hashlib.sha256(msgspec.json.encode(deciding, order="sorted")).hexdigest()

    @property
    def total_budget(self) -> Budget:
        return self.budget.over(_DEFAULT_BUDGET)

    def cases_of(self, split: Split) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.split is split)


def load_benchmark(path: str | Path) -> Benchmark:
    """Raises ConfigurationError, with the place and the cause."""
    file = Path(path)
    document = read_toml(file, "benchmark")
    cases = document.get("cases", [])
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise ConfigurationError(f"{file}: start each case with [[cases]], in double brackets")
    place = str(file)
    try:
        parsed = []
        for number, case in enumerate(cases, start=1):
            place = f"{file}, case {number}" + (f" (`{str(case['id'])[:80]}`)" if "id" in case else "")
            _check_quoting(case)
            parsed.append(parse(Case, case))
        place = str(file)
        return parse(Benchmark, {"name": file.stem, **document, "cases": parsed, "source": str(file.resolve())})
    except ApplianceError as error:
        raise ConfigurationError(f"{place}: {error}") from None


def _check_quoting(case: dict[str, Any]) -> None:
    """TOML reads `app.py = ...` as the key `py` of a table `app`."""
    for key in ("files", "check_files"):
        for name, content in case[key].items() if isinstance(case.get(key), dict) else ():
            if isinstance(content, dict):
                raise ConfigurationError(f'in `{key}`, put the name in quotes: "{name}.{next(iter(content), "")}"')
            if not isinstance(content, str):
                raise ConfigurationError(f"in `{key}`, {name!r} must be text. A case's own keys go above that table.")


def _check_paths(paths: list[str], *, as_files: bool = True) -> None:
    for path in paths:
        parts = path.split("/")
        if any(part in ("", ".", "..", ".git") or len(part.encode()) > 255 for part in parts) or "\0" in path:
            raise ConfigurationError(f"the path {path[:200]!r} must be a plain one in the workspace, like src/app.py")
        folder = posixpath.dirname(path)
        while folder and as_files:
            if folder in paths:
                raise ConfigurationError(f"{folder!r} cannot be both a file and a folder")
            folder = posixpath.dirname(folder)


def has_arguments(arguments: object, wanted: dict[str, Any]) -> bool:
    given = arguments if isinstance(arguments, dict) else {}
    return all(name in given and given[name] == value for name, value in msgspec.json.decode(to_json(wanted)).items())
