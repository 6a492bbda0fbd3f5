"""Run the Python blocks of the README and the manual: `python doc/run_snippets.py [PAGE...]`.

A page's blocks run in order, in a fresh process and an empty folder, with warnings as
errors. Line numbers in a traceback are the page's.
"""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def code_of(text):
    """Return a page's Python blocks as one script, each on the lines where it stands."""
    code = ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n"))
        code += textwrap.dedent(block[1])
    return code


def passes(page):
    """Run one page, and show its output if it fails."""
    if not (code := code_of(page.read_text(encoding="utf-8"))):
        return True
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, "-W", "error", "-c", code],
            cwd=folder,
            env=os.environ | {"MPLBACKEND": "Agg"},
            capture_output=True,
            text=True,
        )
    failure = f"FAILED\n{result.stdout}{result.stderr}"
    print(f"{page.name}: {failure if result.returncode else 'ok'}", flush=True)
    return not result.returncode


def main(names):
    pages = list(map(Path, names)) or [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md"))]
    return int(False in [passes(page) for page in pages])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
