"""The docstrings' examples, the API page, and the checker of the manual's code."""

import doctest
import runpy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

DOC = Path(__file__).resolve().parents[1] / "doc"
MODULES = "", ".datasets", ".families", ".metrics", ".nn", ".plot", ".stream"
PUBLIC = {
    f"skhmmgmm{suffix}.{name}": getattr(module, name)
    for suffix in MODULES
    if suffix != ".nn" or find_spec("torch")
    for module in [import_module(f"skhmmgmm{suffix}")]
    for name in module.__all__
    if callable(getattr(module, name))
}


def test_the_api_page_lists_every_public_name():
    listed = (DOC / "api.md").read_text().replace("~", "").split()
    assert set(PUBLIC) <= set(listed)


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_docstring_examples_give_what_they_show(name):
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner().run(examples).failed == 0


def test_the_checker_runs_blocks_in_order_and_fails_on_a_warning(tmp_path, capsys):
    main = runpy.run_path(str(DOC / "run_snippets.py"))["main"]
    page = tmp_path / "page.md"
    text = (
        "```python\nimport warnings\n```\n```{code-block} python\n1 / 0\n```\n"
        "- In a list:\n  ```python\n  warn = warnings.warn\n  ```\n"
    )
    page.write_text(text)
    assert main([page]) == 0
    page.write_text(text + "```python\nwarn('stale')\n```\n")
    assert main([page]) == 1
    assert "line 12" in capsys.readouterr().out
