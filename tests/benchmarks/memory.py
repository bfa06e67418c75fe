"""Memory search among 100,000 documents of one scope: its latency, and what its short cuts cost in ranking.

python -m tests.benchmarks.memory [--documents N] [--database sqlite|postgres]
"""

import argparse
import itertools
import random
import statistics
import string
import tempfile
import time
from collections import Counter
from contextlib import closing
from unittest import mock

import trio

from appliance import Document, Identity, migrate, open_control_plane
from appliance.domain.codec import to_json
from appliance.domain.memory import Origin
from appliance.storage.database import Access, Table, database_for
from appliance.storage.memory import index, scopes, search
from tests.benchmarks.database import Databases
from tests.support.sql import is_sqlite, query

ME = Identity("bench", "client")
SCOPE = "principal:client"
QUESTIONS = 600
COMPARED = 40
_DOCUMENTS = Table(
    "lingxi.memory_documents",
    {"key": "bigint", "scope": "text", "path": "text", "version": "integer", "core": "integer"}
    | {"expires_at": "float8", "length": "integer", "terms": "text"},
)
_VERSIONS = Table("lingxi.memory_versions", {"document": "bigint", "version": "integer", "doc": "text", "body": "text"})


class Language:
    """Made-up words, with the frequencies of Zipf's law once a language's 30 stop words are gone."""

    def __init__(self, choices: random.Random, letters: str, lengths: tuple[int, int], space: str) -> None:
        self.words = ["".join(choices.choices(letters, k=choices.randint(*lengths))) for _ in range(50_000)]
        self.space = space
        self._choices = choices
        self._weights = list(itertools.accumulate(1 / (30 + rank) for rank in range(len(self.words))))

    def say(self, count: int) -> list[str]:
        return self._choices.choices(self.words, cum_weights=self._weights, k=count)


def corpus(size: int) -> tuple[list[str], dict[str, list[str]]]:
    """Documents of 15 to 120 words, a tenth of them Chinese, and questions by their kind."""
    choices = random.Random(0)
    english = Language(choices, string.ascii_lowercase, (4, 9), " ")
    chinese = Language(choices, "".join(map(chr, range(0x4E00, 0x4E00 + 3000))), (1, 3), "")
    languages = choices.choices([english, chinese], [9, 1], k=size)
    texts = [(language, language.say(choices.randint(15, 120))) for language in languages]
    about = [
        language.space.join([*choices.sample(words, choices.randint(2, 6)), *language.say(choices.randint(0, 3))])
        for language, words in choices.choices(texts, k=QUESTIONS)
    ]
    frequent = [" ".join(choices.sample(english.words[:50], choices.randint(1, 6))) for _ in range(QUESTIONS // 3)]
    return [language.space.join(words) for language, words in texts], {
        "about a document": about,
        "frequent words": frequent,
    }


def load(url: str, bodies: list[str]) -> None:
    """In bulk, since writing them one by one takes many minutes."""
    id, counts, length = scopes.id_of(ME.tenant_id, SCOPE), Counter(), 0
    if not is_sqlite(url):
        query(url, "alter index lingxi.lingxi_memory_index set (fastupdate = on, gin_pending_list_limit = 65536)")
    with closing(database_for(url)) as database, database.connect(Access.WRITE) as connection:
        for start in range(0, len(bodies), 1000):
            documents, versions = [], []
            for key, body in enumerate(bodies[start : start + 1000], start=start + 1):
                entry = index.entry_for(id, path := f"{key}.md", body)
                counts.update(set(entry.terms.split()))
                length += entry.length
                document = Document(scope=SCOPE, path=path, version=1, written_at="", origin=Origin("client"), tokens=0)
                documents.append((key, id, path, 1, 0, 1e12, entry.length, entry.terms))
                versions.append((key, 1, to_json(document), to_json(body)))
            connection.begin()
            connection.insert(_DOCUMENTS, documents)
            connection.insert(_VERSIONS, versions)
            connection.commit()
        terms = [(int(term, 16), count) for term, count in counts.items()]
        row = to_json(scopes.ScopeRow(id, SCOPE, len(bodies), length))
        connection.begin()
        connection.insert(index._COUNTS, terms)
        connection.execute("insert into lingxi.memory_scopes values (?, ?, ?, ?)", (id, ME.tenant_id, len(bodies), row))
        connection.commit()
    if not is_sqlite(url):
        # As autovacuum would have by now.
        query(url, "vacuum analyze")
        query(url, "alter index lingxi.lingxi_memory_index set (fastupdate = off)")


async def measure(url: str, bodies: list[str], questions: dict[str, list[str]]) -> list[list[str]]:
    """Prints the figures, and returns what each question found."""
    with tempfile.TemporaryDirectory() as folder:
        async with open_control_plane(url, data=folder) as control:
            memory, found = control.memory, []
            for kind, asked in questions.items():
                times, results = await _timed(memory.search, [(ME, question) for question in asked])
                found += [[match.document.path for match in matches] for matches in results]
                with mock.patch.multiple(search, _POSTINGS=len(bodies) ** 2, _SCORED=2000):
                    exact = [(await memory.search(ME, question))[0] for question in asked[:COMPARED]]
                same = sum(best.score == matches[0].score for best, matches in zip(exact, results, strict=False))
                print(f"  search, {kind}: {times}; best score as with no short cuts in {same} of {COMPARED}")
            notes = [(ME, f"new-{number}.md", body) for number, body in enumerate(bodies[:100])]
            print(f"  write: {(await _timed(memory.write, notes))[0]}")
            print(f"  forget: {(await _timed(memory.forget, [note[:2] for note in notes]))[0]}")
            return found


async def _timed(function, calls):
    times, results = [], []
    for arguments in calls:
        started = time.perf_counter()
        results.append(await function(*arguments))
        times.append((time.perf_counter() - started) * 1000)
    return f"p50 {statistics.median(times):.1f} ms, p95 {statistics.quantiles(times, n=20)[-1]:.1f} ms", results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--database", choices=["sqlite", "postgres"], action="append")
    options = parser.parse_args()
    bodies, questions = corpus(options.documents)
    found = []
    with Databases() as databases:
        for kind in options.database or ["sqlite", "postgres"]:
            print(f"{kind}, {len(bodies):,} documents", flush=True)
            with databases.fresh(kind) as url:
                migrate(url)
                load(url, bodies)
                found.append(trio.run(measure, url, bodies, questions))
    assert all(each == found[0] for each in found), "the databases rank differently"


if __name__ == "__main__":
    main()
