import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from skunsup import plot
from skunsup.inspection import describe_clusters
from skunsup.model_selection import SensitivityResult

NAMES = ["_hidden", r"$\oops$", "$5 to $9"]
ROWS = np.array([[0.0, 1], [2, 0], [3, 3]])
LABELS = pd.Series(NAMES, name=NAMES[1])
TREE = [[0, 1, 1, 2], [2, 3, 2, 3]]


@pytest.mark.parametrize(
    ("display", "options"),
    [
        (plot.EmbeddingDisplay(ROWS, labels=LABELS, axis_names=NAMES[1:]), {}),
        (plot.EmbeddingDisplay(ROWS, row_names=NAMES), {}),
        (plot.BiplotDisplay(ROWS, ROWS, feature_names=NAMES), {}),
        (plot.DendrogramDisplay(TREE, row_names=NAMES, labels=LABELS), {}),
        (plot.DendrogramDisplay(TREE, row_names=NAMES), {"orientation": "horizontal"}),
        (plot.SilhouetteDisplay([0.1, 0.2, 0.3], LABELS), {}),
        (plot.SilhouetteDisplay([0.1, 0.2, 0.3], [0, 0, 1], row_names=NAMES), {}),
        (plot.ComponentsDisplay(ROWS.T, feature_names=NAMES, names=NAMES[:2]), {}),
        (plot.SignalsDisplay(ROWS.T, names=NAMES), {}),
        (plot.ComponentsDisplay(np.eye(3), names=NAMES), {"positions": ROWS}),
        (plot.HeatmapDisplay(ROWS, labels=LABELS), {}),
        (plot.HeatmapDisplay(ROWS.T, feature_names=NAMES), {}),
        (plot.ProfileDisplay(describe_clusters(ROWS, LABELS)), {}),
        (plot.SensitivityDisplay(SensitivityResult([{"a": n} for n in NAMES], [], np.eye(3))), {}),
    ],
)
def test_names_are_drawn_as_typed(display, options):
    figure = display.plot(**options).figure_
    figure.canvas.draw()  # Read as mathematics, the second name would raise.
    for name in NAMES:
        texts = [text for text in figure.findobj(Text) if name in text.get_text()]
        assert any(text.get_visible() and not text.get_parse_math() for text in texts)


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "skunsup.plot")
    with pytest.raises(ImportError, match="pip install matplotlib"):
        importlib.import_module("skunsup.plot")
