"""Versions, scopes and refusals, as a person or a product meets them."""

import pytest
import trio

from appliance import Conflict, Forbidden, Identity, InvalidRequest, MemorySettings, NotFound, Scope, TooLarge
from appliance.control.memory_credentials import credential_in
from tests.support.runtime import BOSS, ME, one_database


async def test_each_change_is_a_version_that_can_be_compared_and_restored(start):
    memory = (await start()).control.memory
    await memory.write(ME, "home.md", "# Home\nOslo", expected_version=0)
    second = await memory.write(ME, "home.md", "# Home\nBergen", expected_version=1)
    assert await memory.write(ME, "home.md", "# Home\nBergen", expected_version=1) == second, "a resend"
    with pytest.raises(Conflict, match="is at version 2"):
        await memory.write(ME, "home.md", "Tromsø", expected_version=1)
    await memory.write(BOSS, "home.md", scope=second.scope, locked=True)
    await memory.restore(ME, "home.md", 1)

    history = [
        (d.version, d.locked, d.origin.principal_id, d.origin.restored_from)
        for d in await memory.history(ME, "home.md")
    ]
    assert history == [
        (4, True, "user-1", 1),
        (3, True, "boss", None),
        (2, False, "user-1", None),
        (1, False, "user-1", None),
    ]
    assert (await memory.read(ME, "home.md")).body == "# Home\nOslo"
    assert (await memory.diff(ME, "home.md")).diff.endswith(" # Home\n-Bergen\n+Oslo\n")
    assert (await memory.diff(ME, "home.md", new=1)).diff.endswith("+# Home\n+Oslo\n")


async def test_of_writers_who_expect_one_version_one_wins(start):
    memories, won = [(await start()).control.memory for _ in range(2)], []

    async def race(number):
        try:
            won.append(await memories[number % 2].write(ME, "a.md", f"By {number}.", expected_version=0))
        except Conflict:
            await memories[number % 2].write(ME, f"{'Bc'[number % 2]}{number}.md", "Lost.")

    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(race, number)

    paths = [document.path for document in await memories[0].list_documents(ME)]
    assert (len(won), paths) == (1, sorted(paths))
    assert (await memories[0].list_scopes(ME))[0].documents == 8


@one_database
async def test_a_principal_has_its_own_memory_and_only_reads_the_tenants(start):
    memory = (await start()).control.memory
    await memory.write(ME, "mine.md", "A private plan.")
    await memory.write(BOSS, "ours.md", "The shared plan.", scope="tenant")
    colleague, namesake = Identity("acme", "user-2"), Identity("globex", ME.principal_id, operator=True)

    async def found(who):
        return sorted(match.document.path for match in await memory.search(who, "plan"))

    assert [await found(who) for who in (ME, colleague, namesake)] == [["mine.md", "ours.md"], ["ours.md"], []]
    for attempt in (memory.read, memory.history, memory.forget):
        with pytest.raises(NotFound, match="no scope"):
            await attempt(colleague, "mine.md", scope="principal:user-1")
    with pytest.raises(Forbidden):
        await memory.forget(colleague, "ours.md", scope="tenant")
    assert not (await memory.forget(namesake, "mine.md")).existed
    assert {scope.name: scope.documents for scope in await memory.list_scopes(BOSS)}["principal:user-1"] == 1


@one_database
async def test_a_product_resolves_scopes_on_every_access_and_judges_writes(start):
    teams = {ME: [Scope("team:blue", writable=True)]}
    settings = MemorySettings(
        scopes=lambda who, run, usual: [*teams[who], *usual],
        write_policy=lambda who, scope, path, body: "salary" not in body or "No salaries.",
    )
    memory = (await start(memory=settings)).control.memory
    assert (await memory.write(ME, "a.md", "Stand-up at ten.")).scope == "team:blue"
    with pytest.raises(Forbidden, match="No salaries"):
        await memory.write(ME, "a.md", "Her salary.")

    teams[ME] = []
    assert await memory.search(ME, "stand-up") == []
    del teams[ME]
    with pytest.raises(Forbidden, match="`scopes` check failed"):
        await memory.search(ME, "stand-up")


@one_database
async def test_bad_writes_are_refused_by_their_cause(start):
    memory = (await start(memory=MemorySettings(core_tokens=50))).control.memory
    await memory.write(ME, "core.md", "x" * 100, core=True)
    for error, cause, path, fields in [
        (InvalidRequest, "a path is like", "../a.md", {"body": "A"}),
        (InvalidRequest, "needs a body", "a.md", {}),
        (InvalidRequest, "is empty", "a.md", {"body": " "}),
        (InvalidRequest, "expires_at is like", "a.md", {"body": "A", "expires_at": "soon"}),
        (InvalidRequest, "did you mean `locked`", "a.md", {"body": "A", "lock": True}),
        (InvalidRequest, "a password", "a.md", {"body": "The wifi password is hunter2"}),
        (TooLarge, "split it", "a.md", {"body": "x" * 50_001}),
        (TooLarge, "50 tokens together", "a.md", {"body": "x" * 100, "core": True}),
    ]:
        with pytest.raises(error, match=cause):
            await memory.write(ME, path, **fields)

    assert [document.path for document in await memory.list_documents(ME)] == ["core.md"]


def test_credentials_are_told_from_talk_about_them():
    credentials = [
        *(f"key: {prefix}{'a1B2' * 10}" for prefix in ("sk-", "sk-ant-api03-", "ghp_", "xoxb-", "Bearer ")),
        *("AKIA" + "A1" * 8, "-----BEGIN OPENSSH PRIVATE KEY-----", "postgres://app:s3cret@db/app"),
        *('{"api_key": "9f8e7d6c5b4a"}', "DB_PASSWORD=tr0ub4dor&3", "**Password:** tr0ub4dor", "数据库密码是abc123456"),
    ]
    talk = [
        *("The password is in 1Password.", "api_key = ${OPENAI_KEY_2}", "postgres://app:$PASSWORD@db/app"),
        *("The secret is patience.", "Uses task-queue-with-a-long-name-2", "Commit 9f8e7d6c5b4a9f8e7d6c5b4a"),
        *("Password: https://vault.example/item/42", "http://localhost:8470/a@b", "密码在保险柜里"),
    ]

    assert [text for text in credentials if not credential_in(text)] == []
    assert [text for text in talk if credential_in(text)] == []
