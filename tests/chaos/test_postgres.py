"""PostgreSQL behind a pooler, restarting, and out of room."""

from appliance.storage.writes import Point
from tests.chaos.faults import die_after, play_with, struck_points
from tests.chaos.processes import KILLED, run_process
from tests.chaos.scenario import Scenario
from tests.support.sql import query

# A sequence is not rolled back, so the retry of a refused write gets through.
_FULL_NOW_AND_THEN = [
    "create sequence writes",
    """create function refuse() returns trigger language plpgsql as $$ begin
    if nextval('writes') % 7 = 0 then raise disk_full; end if; return null; end $$""",
    "create trigger full_disk before insert on lingxi.events execute function refuse()",
]


async def test_everything_works_through_pgbouncer_in_transaction_mode(postgres_database, pgbouncer, tmp_path):
    scenario = Scenario.on(pgbouncer(postgres_database), tmp_path)
    await scenario.play()

    await scenario.check_the_end()


async def test_a_server_crash_mid_recovery_and_mid_run_loses_nothing(postgres, postgres_database, tmp_path):
    def crash_the_server(commit):
        postgres.restart(immediate=True)
        commit()

    scenario = Scenario.on(postgres_database, tmp_path)
    assert await run_process(play_with, scenario, die_after, [Point.INTENT]) == KILLED
    await play_with(scenario, crash_the_server, [Point.REQUEUE, Point.TRANSACTION])

    await scenario.check_the_end()
    assert struck_points(scenario) == {Point.INTENT, Point.REQUEUE, Point.TRANSACTION}


async def test_writes_that_a_full_disk_refuses_are_made_later(postgres_database, tmp_path):
    for statement in _FULL_NOW_AND_THEN:
        query(postgres_database, statement)
    scenario = Scenario.on(postgres_database, tmp_path)
    await scenario.play()

    await scenario.check_the_end()
    assert query(postgres_database, "select last_value > 40 from writes") == [(True,)]
