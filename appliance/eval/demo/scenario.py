"""The demo's project, its cast and its request."""

from pathlib import Path

from appliance.domain.agents import Agent
from appliance.domain.outcomes import Obligation
from appliance.domain.requests import Permission, Request
from appliance.domain.teams import Role

MODEL_NAME = "scripted-demo"
TESTS = "python3 -m unittest"
NOTES = "NOTES.md"
REQUEST = "Scripted demo: fix the failing test, have it reviewed, and write a note."

WRITER = "demo-writer"
# Being its own fallback, the script never hands over to a model that costs money.
AGENTS = {"demo": Agent(model=MODEL_NAME, fallback=MODEL_NAME)}
ROLES = {WRITER: Role(permission=Permission.ASK)}

_FILES = {
    ".gitignore": "__pycache__/\n",
    "README.md": """\
# Splitting a bill

Rule: the shares add up to the bill.
Rule: nobody pays more than one cent above anyone else.
""",
    "bill.py": '''\
def split(cents, people):
    """Each person's share of a bill, in cents."""
    return [cents // people] * people
''',
    "test_bill.py": """\
import unittest

from bill import split


class Split(unittest.TestCase):
    def test_even_bill(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_no_cent_is_lost(self):
        self.assertEqual(sum(split(1003, 4)), 1003)
""",
}


def prepare(folder: Path) -> Request:
    """Make the project in a new folder, and return the request to repair it."""
    folder.mkdir(parents=True)
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    obligations = Obligation(command=TESTS), Obligation(artifact=NOTES)
    return Request(REQUEST, agent_id="demo", workspace=str(folder), permission=Permission.AUTO, obligations=obligations)
