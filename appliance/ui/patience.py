"""How long a client goes on trying, and how long it pauses between tries."""

import random
import time

from appliance.domain.errors import Unavailable

DEFAULT_PATIENCE = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0


class Patience:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.renew()

    def renew(self) -> None:
        self._failing_since: float | None = None

    def pause_after(self, error: Unavailable) -> float:
        """Raises the error once it has lasted too long."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        if (lasted := now - self._failing_since) >= self._seconds:
            raise error from None
        # In proportion, so that a quick restart is noticed quickly. At random, so that clients return one by one.
        return min(_FIRST_PAUSE + lasted / 4, _LONGEST_PAUSE) * random.uniform(0.5, 1)
