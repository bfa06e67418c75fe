"""Search finds what people ask for, and ranks alike on both databases."""

import random

from appliance.storage.memory import search
from tests.memory.questions import NOTES
from tests.support.runtime import ME, one_database, open_runtime

# No word of these is in their notes, even stemmed.
NEED_A_SYNONYM = {"The heating is broken", "who's my boss", "which region is the db in", "Do I have any allergies?"}


async def rankings(database, notes, questions):
    async with open_runtime(database) as runtime:
        memory = runtime.control.memory
        for path, body in notes:
            await memory.write(ME, path, body)
        return {q: [(match.document.path, match.score) for match in await memory.search(ME, q)] for q in questions}


async def test_questions_find_their_notes_in_english_and_chinese(sqlite_database, postgres_database):
    notes = [(path, body) for path, (body, *_) in NOTES.items()]
    answers = {question: path for path, (_, *questions) in NOTES.items() for question in questions}

    found = await rankings(sqlite_database, notes, answers)

    assert found == await rankings(postgres_database, notes, answers)
    places = {q: [path for path, _ in found[q]] for q in answers}
    assert {q for q, path in answers.items() if path not in places[q][:3]} == NEED_A_SYNONYM
    assert sum(places[q][:1] == [path] for q, path in answers.items()) >= 56


async def test_frequent_words_rank_alike_too(sqlite_database, postgres_database, monkeypatch):
    monkeypatch.setattr(search, "_POSTINGS", 6)
    monkeypatch.setattr(search, "_FREQUENT_MATCHES", 4)
    choices = random.Random(0)
    notes = [(f"{n}.md", " ".join(choices.sample(["red", "green", "blue", "pink", "teal"], 2))) for n in range(30)]
    notes[3:3] = [("all.md", "red green blue"), ("rare.md", "amber"), ("both.md", "amber red"), ("odd.md", "amber x")]
    questions = ["red", "red green", "blue red green", "amber red"]

    found = await rankings(sqlite_database, notes, questions)

    assert found == await rankings(postgres_database, notes, questions)
    assert (found["blue red green"][0][0], found["amber red"][0][0]) == ("all.md", "both.md")
    assert {"red" in dict(notes)[path] for path, _ in found["red"]} == {True}


async def test_the_index_follows_rewrites_and_expiry_and_takes_any_query_as_text(start):
    memory = (await start()).control.memory
    await memory.write(ME, "a.md", "Lives in Oslo.")
    await memory.write(ME, "a.md", "Lives in Bergen.\0\ud800")
    await memory.write(ME, "b.md", "Visiting Bergen.", expires_at="2001-01-01")

    async def paths(query):
        return [match.document.path for match in await memory.search(ME, query)]

    assert await paths("Oslo") == []
    for query in ('"bergen', "NEAR(bergen* AND -", "bergen:* & !(|'\\", "\0ＢＥＲＧＥＮ\ud800 %", "", "what is it?"):  # noqa: RUF001
        assert await paths(query) == ["a.md"]
    await memory.write(ME, "b.md", "Visiting Bergen, Bergen.")
    assert await paths("Bergen") == ["b.md", "a.md"]


@one_database
async def test_a_long_document_is_shown_where_it_answers(start):
    memory = (await start()).control.memory
    await memory.write(ME, "log.md", "Nothing new. " * 500 + "The gate code changed. " + "Nothing new. " * 500)

    [match] = await memory.search(ME, "Did the gate code change?")

    assert "The gate code changed." in match.excerpt
    assert len(match.excerpt) < 500
