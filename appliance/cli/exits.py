"""Exit codes, which scripts rely on."""

import enum


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    # Also click's own code for a bad command line.
    REFUSED = 2
    WAITING = 3
    DEFERRED = 4
    CANCELLED = 5
    UNAVAILABLE = 6
    # The run completed, but is not shown to have done what was asked.
    CHECK_FAILED = 7
    CHECK_INCONCLUSIVE = 8
    # As a shell reports these signals.
    INTERRUPTED = 130
    TERMINATED = 143
