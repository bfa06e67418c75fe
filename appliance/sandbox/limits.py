"""Limits on a sandbox's memory, processes and files.

The kernel's own limits refuse at once, but they count memory by process and exempt root from the
process count. So the whole sandbox is also measured from outside, through its private /proc.
"""

import os
import re
import resource
from contextlib import suppress

from appliance.sandbox.outcomes import Ending
from appliance.sandbox.paths import small_text
from appliance.sandbox.settings import MEGABYTE, SandboxSettings

SAMPLE_SECONDS = 0.2


def impose(pid: int, settings: SandboxSettings) -> None:
    limits = {
        # Not the address space, of which node and the JVM reserve gigabytes that they never use.
        resource.RLIMIT_DATA: settings.memory_mb * MEGABYTE,
        resource.RLIMIT_FSIZE: settings.file_size_mb * MEGABYTE,
        resource.RLIMIT_CORE: 0,
    }
    # Older kernels count all of the user's processes, in every namespace.
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
        limits[resource.RLIMIT_NPROC] = settings.processes
    for limit, wanted in limits.items():
        ceiling = resource.getrlimit(limit)[1]
        value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.prlimit(pid, limit, (value, value))
    # If the machine runs out of memory, this goes before the appliance does.
    with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
        score.write("1000")


def exceeded(init_pid: int, settings: SandboxSettings) -> Ending | None:
    proc = f"/proc/{init_pid}/root/proc"
    try:
        if os.path.samefile(proc, "/proc"):
            return None  # Still being set up.
        folders = [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]
    except OSError:
        return None
    if len(folders) > settings.processes:
        return Ending.TOO_MANY_PROCESSES
    statuses = {folder: small_text(f"{folder}/status") for folder in folders}
    if sum(_total(status, "Threads") for status in statuses.values()) > settings.processes:
        return Ending.TOO_MANY_PROCESSES
    resident = {folder: _total(status, "RssAnon|RssShmem|VmSwap") for folder, status in statuses.items()}
    kilobytes = settings.memory_mb * 1024
    # Forked workers share pages. Apportioning them is slow, so it only confirms the quick count.
    if sum(resident.values()) > kilobytes and sum(map(_apportioned, resident, resident.values())) > kilobytes:
        return Ending.OUT_OF_MEMORY
    return None


def _apportioned(folder: str, resident: int) -> int:
    share = _total(small_text(f"{folder}/smaps_rollup"), "Pss_Anon|Pss_Shmem|SwapPss")
    return share or (resident if os.path.exists(folder) else 0)


def _total(text: str, fields: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE)))
