"""What a worker's built-in tools run on: the sandbox with its self-check, and the MCP servers."""

import contextlib
import functools
from collections.abc import AsyncIterator, Hashable, Mapping
from pathlib import Path

import attrs
import trio

from appliance.control.plane import Setup
from appliance.domain.logs import log
from appliance.domain.requests import Permission
from appliance.domain.runs import ENDED
from appliance.sandbox import Access, Sandbox, SandboxSettings, SelfCheck, check_sandbox, open_sandbox
from appliance.storage import states
from appliance.storage.rows import RunRow, SessionRow
from appliance.storage.tasks import open_services
from appliance.tools import builtin
from appliance.tools.builtin.scopes import mountable
from appliance.tools.definition import Tool
from appliance.tools.desk import Desk
from appliance.tools.mcp import Mcp, McpServer, open_mcp
from appliance.tools.web import FetchSettings
from appliance.worker.presence import Presence

_TIDY_INTERVAL = 1.0


@attrs.frozen(kw_only=True)
class WorkshopSettings:
    sandbox: SandboxSettings = attrs.Factory(SandboxSettings)
    # By host folder: what applies in it and below, in place of `sandbox`.
    workspaces: Mapping[str, SandboxSettings] = attrs.Factory(dict)
    fetch: FetchSettings = attrs.Factory(FetchSettings)
    mcp: Mapping[str, McpServer] = attrs.Factory(dict)
    # No code runs without a working sandbox. Always so on PostgreSQL.
    hardened: bool = False


class Workshop:
    def __init__(
        self, setup: Setup, settings: WorkshopSettings, presence: Presence, sandbox: Sandbox, mcp: Mcp
    ) -> None:
        self._setup = setup
        self._settings = settings
        self._sandbox = sandbox
        self.presence = presence
        self.mcp = mcp
        # Each MCP server has connected, or failed once. Until then a run would not find their tools.
        self.connected = trio.Event()
        if not settings.mcp:
            self.connected.set()
        self.strict = settings.hardened or setup.store.database.remote
        self._self_check: SelfCheck | None = None
        self._checking = trio.Lock()
        self._workspaces = {Path(folder).expanduser().resolve(): own for folder, own in settings.workspaces.items()}
        # The runs that may own jobs or a kernel here.
        self._owners: set[int] = set()
        self.jobs = sandbox.jobs
        # By run: the latest checkpoint, if it had jobs running then.
        self.job_marks: dict[int, str] = {}
        # By owner, the least recent first: the last cell that its kernel here ran, and the rewinds until then.
        self._last_cells: dict[Hashable, tuple[str, object]] = {}

    async def self_check(self) -> SelfCheck:
        async with self._checking:
            if self._self_check is None:
                self._self_check = await check_sandbox(self._settings.sandbox)
                if not self._self_check.ok:
                    effect = "no code will run" if self.strict else "each command will need approval to run unsandboxed"
                    log.warning(f"the sandbox does not work, so {effect}. {explain(self._self_check)}")
        return self._self_check

    async def desk(self, run: RunRow, session: SessionRow, permission: Permission, tool: Tool | None) -> Desk:
        folders = self._setup.folders
        folder = folders.path(session)
        works = True
        if tool in builtin.RUN_CODE:
            works = (self._self_check or await self.self_check()).ok
            self._owners.add(run.key)
        # A home that happens to lie below such a folder must not get its mounts and variables.
        around = (folder, *folder.parents) if session.workspace and self._workspaces else ()
        own = next((self._workspaces[at] for at in around if at in self._workspaces), None)
        access = Access(
            folder,
            writable=permission is not Permission.READ,
            write_scopes=run.scopes and tuple(mountable(folder, scope) for scope in run.scopes),
            hidden=folders.private,
            sandboxed=works,
            settings=own,
        )
        return Desk(
            open_files=functools.partial(folders.files, folder, run.scopes),
            in_host_folder=bool(session.workspace),
            sandbox=self._sandbox,
            access=access,
            sandbox_fault=explain(await self.self_check()) if self.strict and not works else None,
            blobs=folders.blobs_of(run.tenant, session.id),
            fetch_settings=self._settings.fetch,
            job_owner=run.key,
            # A session's requests are all the same agent's, and a task is one of its own.
            kernel_owner=run.key if run.parent else ("session", session.key),
        )

    async def align_kernel(self, owner: Hashable, previous: str | None, cell: str, rewound: object) -> None:
        """End a kernel whose variables are not those of the conversation: a cell ran elsewhere, or was rewound."""
        last, rewound_then = self._last_cells.pop(owner, (None, None))
        self._last_cells[owner] = cell, rewound
        if len(self._last_cells) > 2 * self._settings.sandbox.kernels:
            del self._last_cells[next(iter(self._last_cells))]
        if last is None or (previous != last if previous else rewound != rewound_then):
            for process in self._sandbox.kernels.release(owner):
                await process.stop()

    async def connect(self) -> None:
        await self.mcp.ready()
        self.connected.set()

    def may_be_remote(self, tool: str) -> bool:
        return any(tool.startswith(f"{server}_") for server in self._settings.mcp)

    async def keep_tidy(self) -> None:
        """Jobs outlast a wait for approval, but not their run or this worker's lease."""
        while True:
            await trio.sleep(_TIDY_INTERVAL)
            if done := set(self._owners):
                if not self.presence.lapsed:
                    runs = await self._setup.store.read(states.runs_by_key, list(done))
                    done -= {
                        run.key for run in runs if run.status not in ENDED and run.worker in (None, self.presence.id)
                    }
                self._owners -= done
                for owner in done:
                    self.job_marks.pop(owner, None)
                    await self._sandbox.close(owner)


def explain(check: SelfCheck) -> str:
    return f"{check.cause} {check.remedy}"


@contextlib.asynccontextmanager
async def open_workshop(setup: Setup, settings: WorkshopSettings, presence: Presence) -> AsyncIterator[Workshop]:
    taken = [*setup.tools, *(tool.name for tool in builtin.TOOLS)]
    async with open_sandbox(settings.sandbox) as sandbox, open_mcp(settings.mcp, taken=taken) as mcp:
        workshop = Workshop(setup, settings, presence, sandbox, mcp)
        async with open_services(workshop.keep_tidy, workshop.connect):
            yield workshop
