"""Choosing the commits of the scenario that a fault strikes."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator

from appliance.storage.writes import Batch, Point
from tests.chaos.processes import die
from tests.chaos.scenario import Scenario
from tests.storage.commits import Commit, intercepting_commits

# These are struck in every turn of the scenario. The others also make up recovery, and are struck once.
_IN_EVERY_TURN = {
    *(Point.ENQUEUE, Point.INTENT, Point.TRANSACTION, Point.RECEIPT),
    *(Point.PARK, Point.ANSWER, Point.FINISH),
}

Fault = Callable[[Commit], None]


@contextlib.contextmanager
def striking(scenario: Scenario, fault: Fault, points: Collection[Point] = tuple(Point)) -> Iterator[None]:
    """Put `fault` in the place of each commit at these points that has not been struck yet, by any process."""
    one_at_a_time = threading.Lock()

    def intercept(commit: Commit, batch: Batch) -> None:
        with one_at_a_time:
            [(turn,)] = scenario.trace.of("replied")[-1:] or [("",)]
            # A claim or dispatch that found nothing is not worth a fault.
            reached = {write.point for write in batch if write.point in points and write.value != []}
            places = {(point, turn if point in _IN_EVERY_TURN else "") for point in reached}
            fresh = places - set(scenario.trace.of("struck"))
            for place in fresh:
                scenario.trace.note("struck", *place)
            return fault(commit) if fresh else commit()

    with intercepting_commits(intercept):
        yield


def struck_points(scenario: Scenario) -> set[Point]:
    return {Point(point) for point, _ in scenario.trace.of("struck")}


def die_before(commit: Commit) -> None:
    die()


def die_after(commit: Commit) -> None:
    commit()
    die()


async def play_with(scenario: Scenario, fault: Fault, points: Collection[Point] = tuple(Point)) -> None:
    with striking(scenario, fault, points):
        await scenario.play()
