"""Sphinx configuration. The build needs no network."""

import re
from importlib import metadata

project = "skunsup"
copyright = "2027, the skunsup developers"
release = metadata.version("skunsup")

extensions = [
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
    "sphinx-mathjax-offline",
]
exclude_patterns = ["_build", "*_table.rst"]
default_role = "literal"
templates_path = ["_templates"]

autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"demo\.py",
    "subsection_order": [
        f"../examples/{part}" for part in ("pca", "clustering", "factorisation", "tsne")
    ],
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
    "show_signature": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "skunsup"
html_static_path = ["_static"]
html_theme_options = {"secondary_sidebar_items": {"generated/*": ["page-toc"]}}
toc_object_entries_show_parents = "hide"


def escape_shapes(app, what, name, obj, options, lines):
    """In a shape such as (n_features_in_,), reStructuredText would take the name for a link."""
    for i, line in enumerate(lines):
        if "of shape" in line:
            lines[i] = re.sub(r"(?<=\w)_(?=[,)])", r"\\_", line)


def setup(app):
    app.connect("autodoc-process-docstring", escape_shapes)
