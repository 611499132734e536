"""What the tests share with the examples in the docstrings and the manual."""

import matplotlib.pyplot as plt
import pytest

plt.switch_backend("agg")

collect_ignore = ["skunsup/onnx"]  # It has no examples, and only imports where skl2onnx does.


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
