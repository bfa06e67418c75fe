"""What commands, jobs and cells give back."""

import enum

import attrs


class Ending(enum.StrEnum):
    # By itself, whatever its exit status, and for a cell also with an exception.
    FINISHED = "finished"
    TIMED_OUT = "timed_out"
    STOPPED = "stopped"
    OUT_OF_MEMORY = "out_of_memory"
    TOO_MANY_PROCESSES = "too_many_processes"
    # Cells only.
    ENDED_BY_HOST = "ended_by_host"
    KERNEL_DIED = "kernel_died"


@attrs.frozen
class Output:
    """Standard output and error, in the order written. The tail is empty unless bytes were omitted."""

    head: str = ""
    omitted_bytes: int = 0
    tail: str = ""

    @property
    def text(self) -> str:
        if not self.omitted_bytes:
            return self.head
        return f"{self.head}\n[{self.omitted_bytes:,} bytes omitted]\n{self.tail}"


@attrs.frozen
class CommandResult:
    ending: Ending
    # 128 plus the signal for one that was killed, as in a shell.
    exit_code: int
    output: Output


@attrs.frozen
class JobState:
    id: str
    # Only what is new since the last poll.
    output: Output
    # Both are None while it runs.
    ending: Ending | None
    exit_code: int | None


@attrs.frozen
class CellResult:
    ending: Ending
    output: Output
    # The repr of the last expression, unless that was None.
    value: str | None
    # A traceback, or what became of the kernel.
    error: str | None
    # The cell began with no variables.
    new_kernel: bool
    # The next cell will begin with none.
    kernel_lost: bool
