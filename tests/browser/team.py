"""A realistic team run, as a function of the conversation: what the screenshots and the team tests show."""

from typing import Any

REQUEST = "Add per-customer rate limiting to the API client, with tests and docs."

Call = tuple[str, dict[str, Any]]
Turn = tuple[str, list[Call]]

_LIMITER = '''import time


class TokenBucket:
    """Allows `rate` calls a second, in bursts of up to `burst`."""

    def __init__(self, rate: float, burst: int) -> None:
        self.rate, self.burst = rate, burst
        self.tokens, self.at = float(burst), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self.tokens = min(self.burst, self.tokens + (now - self.at) * self.rate)
        self.at = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True
'''
_CLIENT = "def request(customer, path):\n    return send(path)\n"
_GUARD = "    if not buckets[customer].take():\n        raise RateLimited(customer)\n    return send(path)"
_TEST = "from src.limiter import TokenBucket\n\nbucket = TokenBucket(1, 2)\nassert bucket.take() and bucket.take()\n"
_TEST += "assert not bucket.take()\nprint('3 passed')\n"
_ANSWER = """Each customer now has a **token bucket**, and `request` raises `RateLimited` when it is empty.

| plan | rate | burst |
|---|--:|--:|
| free | 1/s | 5 |
| team | 20/s | 100 |

```python
if not buckets[customer].take():
    raise RateLimited(customer)  # callers can retry after 1 / rate
```

- The burst test passes, and the reviewer passed the limiter.
- Buckets live in memory, so each process counts on its own."""

_TASKS = [
    {"id": "survey", "title": "Survey call sites", "role": "researcher"},
    {"id": "limiter", "title": "Token bucket", "after": ["survey"], "write": ["src/limiter.py"], "review": True},
    {"id": "client", "title": "Wire into client", "after": ["survey"], "write": ["src/client.py"]},
    {"id": "tests", "title": "Burst tests", "after": ["limiter", "client"], "write": ["check.py"]},
    {"id": "docs", "title": "Document limits", "after": ["client"], "write": ["docs"]},
]
_BRIEFS = {
    "Find every place that sends a request.": [
        ("", [("search", {"pattern": "send\\("})]),
        ("All traffic goes through `request` in `src/client.py`.", []),
    ],
    "Write a token bucket in src/limiter.py.": [
        ("", [("write", {"path": "src/limiter.py", "content": _LIMITER})]),
        ("Added `TokenBucket`, which refills on each call and needs no timer.", []),
    ],
    "Make the client check the customer's bucket.": [
        ("", [("edit", {"path": "src/client.py", "old": "    return send(path)", "new": _GUARD})]),
        ("", [("message", {"to": "docs", "text": "The exception is called `RateLimited`."})]),
        ("`request` checks the bucket before it sends.", []),
    ],
    "Test that a burst is allowed and the next call is not.": [
        ("", [("write", {"path": "check.py", "content": _TEST}), ("shell", {"command": "python3 -B check.py"})]),
        ("The burst test passes.", []),
    ],
    "Describe the limits in docs/limits.md.": [
        ("", [("write", {"path": "docs/limits.md", "content": "# Limits\n\nEach customer has a token bucket.\n"})]),
        ("", [("attach", {"path": "docs/limits.md"})]),
        ("Wrote `docs/limits.md`.", []),
    ],
}
_REVIEW = [
    ("", [("read", {"path": "src/limiter.py"})]),
    ("", [("verdict", {"verdict": "pass", "evidence": "The refill is capped at `burst`, on a monotonic clock."})]),
    ("Passed.", []),
]
_PLAN = [task | {"brief": brief} for task, brief in zip(_TASKS, _BRIEFS, strict=True)]
_LEADER = [
    ("I'll start from the client.", [("write", {"path": "src/client.py", "content": _CLIENT})]),
    ("The limiter and the wiring can go side by side.", [("delegate", {"tasks": _PLAN})]),
    ("Five tasks are under way.", []),
]


def next_turn(request: str, turn: int) -> Turn | None:
    """None if the request is not part of this run."""
    if REQUEST in request:
        return _LEADER[turn] if turn < len(_LEADER) else (_ANSWER, [])
    briefs = {"Review this task": _REVIEW} | _BRIEFS
    turns = next((turns for brief, turns in briefs.items() if brief in request), None)
    return turns and turns[min(turn, len(turns) - 1)]
