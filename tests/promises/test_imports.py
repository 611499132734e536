"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import skunsup

PACKAGE = Path(skunsup.__file__).parent
LAYERS = [
    "simd",
    "parallel",
    "data",
    "linalg",
    "metrics",
    "neighbors",
    "hierarchy",
    "selection",
    "base",
]
METHODS = {path.parent.name for path in PACKAGE.glob("_*/estimator.py")}


def imported_by(path):
    """Our modules, and the names in them, as tuples of parts. Imports within functions count."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                first, *parts = f"{prefix}{alias.name}".split(".")
                if first == "skunsup":
                    yield tuple(parts)


def level(parts):
    match parts:
        case ("_core", "sklearn_private" | "__init__", *_):
            return -1
        case ("_core", layer, *_):
            return LAYERS.index(layer)
        case (method, *_) if method in METHODS:
            return len(LAYERS)
    return len(LAYERS) + 1  # The public tools.


def is_allowed(source, target):
    if level(source) == level(target) == len(LAYERS):
        return source[0] == target[0] or target[1:2] == ("driver",)
    return level(target) <= level(source)


def test_layers_import_downwards_and_methods_only_each_others_drivers():
    imports = [
        (path.relative_to(PACKAGE).with_suffix("").parts, target)
        for path in PACKAGE.rglob("*.py")
        for target in imported_by(path)
    ]
    assert len(METHODS) == len(skunsup.__all__)
    assert [pair for pair in imports if not is_allowed(*pair)] == []


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("_core.data.rows", "_core.linalg.products"),
        ("_core.base.estimator", "_pca.driver"),
        ("_ica.whitening", "_pca.gram"),
        ("_pca.driver", "inspection"),
    ],
)
def test_the_rule_refuses(source, target):
    assert not is_allowed(source.split("."), tuple(target.split(".")))
