"""Every Python example in the README and the manual runs by itself."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^( *)```(?:python|py)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def examples():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for match in EXAMPLE.finditer(text):
            line = text.count("\n", 0, match.start()) + 1
            yield pytest.param(textwrap.dedent(match[2]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("source", list(examples()))
def test_the_example_runs(source, tmp_path, monkeypatch):
    (tmp_path / "example.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    # A tool that raises is logged and its run goes on, so the exit code alone would miss it.
    assert (result.returncode, result.stderr) == (0, "")
