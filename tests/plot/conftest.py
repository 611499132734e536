from itertools import combinations

import pytest

from skunsup.datasets import load_usarrests


@pytest.fixture
def arrests():
    return load_usarrests(as_frame=True).data


@pytest.fixture
def assert_legible():
    """Checks that texts are shown and apart, and that nothing is cut off at the figure's edge."""

    def check(display, texts):
        figure = display.figure_
        figure.canvas.draw()
        assert texts
        assert all(text.get_visible() for text in texts)
        boxes = [text.get_window_extent().padded(-0.5) for text in texts]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        drawn = figure.get_tightbbox().padded(-0.01)
        assert all(figure.bbox_inches.contains(*corner) for corner in drawn.corners())

    return check
