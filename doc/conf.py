"""Sphinx settings. Neither the build nor the pages use the network."""

import io
import re
from pathlib import Path

from docutils import nodes
from matplotlib import rc_context
from matplotlib.mathtext import math_to_image

import skhmmgmm

project, release = "skhmmgmm", skhmmgmm.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes = False
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["wide.css"]
html_title = f"skhmmgmm {release}"
html_show_copyright = False
html_math_renderer = "mathtext"
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": "ExampleTitleSortKey",
    "capture_repr": (),
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
}


def draw_formula(translator, node):
    """Typeset a formula as SVG, since MathJax would be fetched by the reader's browser."""
    image = io.StringIO()
    with rc_context({"mathtext.fontset": "cm", "font.size": 14, "savefig.transparent": True}):
        math_to_image(f"${' '.join(node.astext().split())}$", image, format="svg")
    svg = image.getvalue()[image.getvalue().index("<svg") :]
    style = "fill: currentColor; text-align: center; margin: 0.6em 0; overflow-x: auto"
    translator.body.append(f'<div style="{style}">{svg}</div>')
    raise nodes.SkipNode


def escape_attributes(app, what, name, obj, options, lines):
    """Keep a shape such as (n_iter_,) from reading as a reStructuredText link."""
    lines[:] = [re.sub(r"(\(n_\w+)_,\)", r"\1\\_,)", line) for line in lines]


def remove_demo_figure(app, error):
    """The demo saves a figure where it runs, which for the gallery is beside the script."""
    (Path(app.confdir).parent / "examples" / "demo.png").unlink(missing_ok=True)


def setup(app):
    app.add_html_math_renderer("mathtext", (draw_formula, None), (draw_formula, None))
    app.connect("autodoc-process-docstring", escape_attributes, priority=600)
    app.connect("build-finished", remove_demo_figure)
