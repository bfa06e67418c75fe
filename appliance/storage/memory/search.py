"""Ranking, by BM25. The index only says which documents have which terms, so both databases rank alike.

Reading every document that has any word of a question would take as long as the memory is large. So the rare
words are followed in full, the frequent ones only where they meet, and the best of those documents are scored.
"""

import heapq
import math
import re
import time
from collections import Counter

from appliance.storage.database import Connection
from appliance.storage.memory import documents, index, scopes
from appliance.storage.memory.documents import Stored
from appliance.storage.memory.words import words_in

_SATURATION = 1.2
# Lower than the usual 0.75: notes run from a line to pages, and a one-line note must not win by its length alone.
_LENGTH_EFFECT = 0.5
_MOST_WORDS = 24
# In one scope: the postings that are read in full, the frequent terms that are used, and the matches of those.
_POSTINGS = 2000
_FREQUENT_TERMS = 5
_FREQUENT_MATCHES = 50
_SCORED = 100
_PASSAGE = re.compile(r".{1,200}(?:\s|\Z)|.{1,200}", re.DOTALL)


class Ranking:
    def __init__(self, connection: Connection, dialect: str, scope_ids: list[str], query: str) -> None:
        self._connection = connection
        self._index = index.Reader(connection, dialect, time.time())
        self._scopes = scopes.read(connection, scope_ids)
        asked = dict.fromkeys(words_in(query))
        self._words = {index.term_for(scope, word): (scope, word) for scope in self._scopes for word in asked}
        self._frequencies = index.frequencies(connection, self._words)
        total = max(1, sum(scope.documents for scope in self._scopes.values()))
        self._usual_length = max(1, sum(scope.length for scope in self._scopes.values())) / total
        having = Counter[str]()
        for term, count in self._frequencies.items():
            having[self._words[term][1]] += count
        rarest = sorted(having, key=lambda word: (having[word], word))[:_MOST_WORDS]
        self.weights = {word: math.log(1 + (total - having[word] + 0.5) / (having[word] + 0.5)) for word in rarest}

    def best(self, limit: int) -> list[tuple[float, int]]:
        """Scores and keys. Of equals, the newer comes first."""
        terms = {scope: self._terms_of(scope) for scope in self._scopes}
        estimates = [pair for scope in self._scopes for pair in self._estimates(scope, terms[scope])]
        keys = [key for _, key in heapq.nlargest(_SCORED, estimates)]
        rows = self._connection.query(
            "select key, scope, length, terms from lingxi.memory_documents where key in (?*)", keys
        )
        scores = [
            (sum(weight * self._share(held.count(term), length) for term, weight in terms[scope].items()), key)
            for key, scope, length, held in rows
            if scope in terms
        ]
        return heapq.nlargest(limit, scores)

    def _terms_of(self, scope: str) -> dict[str, float]:
        """With their weights, the rarest first."""
        terms = {index.term_for(scope, word): weight for word, weight in self.weights.items()}
        return {term: terms[term] for term in sorted(terms.keys() & self._frequencies, key=self._rarity)}

    def _rarity(self, term: str) -> tuple[int, str]:
        return self._frequencies[term], term

    def _estimates(self, scope: str, terms: dict[str, float]) -> list[tuple[float, int]]:
        """Scores and keys, as if no word were repeated."""
        rare, frequent, postings = list[str](), list[str](), 0
        for term in terms:
            postings += self._frequencies[term]
            (rare if postings <= _POSTINGS else frequent).append(term)
        del frequent[_FREQUENT_TERMS:]
        weights: dict[tuple[int, int], float] = {}
        for term in [*rare, *frequent] if rare else ():
            for posting in self._index.holding([term], one_of=() if term in rare else rare):
                weights[posting] = weights.get(posting, 0) + terms[term]
        while frequent:
            weight, found = sum(map(terms.__getitem__, frequent)), self._holding_all(scope, frequent)
            weights = dict.fromkeys(found, weight) | weights
            if len(found) == _FREQUENT_MATCHES:
                break
            frequent.pop()
        return [(weight * self._share(1, length), key) for (key, length), weight in weights.items()]

    def _holding_all(self, scope: str, terms: list[str]) -> index.Postings:
        size = self._scopes[scope].documents
        if size * math.prod(self._frequencies[term] / size for term in terms) > _POSTINGS:
            return self._index.holding_frequent(scope, terms, _FREQUENT_MATCHES)
        return self._index.holding(terms, limit=_FREQUENT_MATCHES)

    def _share(self, repeats: int, length: int) -> float:
        stretch = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * length / self._usual_length
        return repeats * (_SATURATION + 1) / (repeats + _SATURATION * stretch)


def search(
    connection: Connection, dialect: str, scope_ids: list[str], query: str, limit: int, characters: int
) -> list[tuple[Stored, str, float]]:
    """Documents with their excerpts and scores. A query without a word to look for gets the newest ones."""
    connection.begin()
    weights: dict[str, float] = {}
    if words_in(query):
        ranking = Ranking(connection, dialect, scope_ids, query)
        best, weights = ranking.best(limit), ranking.weights
    else:
        best = [(0.0, key) for key in documents.newest(connection, scope_ids, limit)]
    found = {stored.key: stored for stored in documents.with_bodies(connection, [key for _, key in best])}
    return [(found[key], _excerpt(found[key].body, weights, characters), round(score, 3)) for score, key in best]


def _excerpt(body: str, weights: dict[str, float], characters: int) -> str:
    """The stretch around the passage that has the most of the question."""
    if len(body) <= characters:
        return body

    def relevance(passage: re.Match[str]) -> float:
        present = set(words_in(passage[0]))
        return sum(weight for word, weight in weights.items() if word in present)

    best = max(_PASSAGE.finditer(body), key=relevance)
    start = max(0, min((best.start() + best.end() - characters) // 2, len(body) - characters))
    return f"{'…' * (start > 0)}{body[start : start + characters]}{'…' * (start + characters < len(body))}"
