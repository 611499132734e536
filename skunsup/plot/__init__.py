"""Figures of fitted models, in scikit-learn's Display convention."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "skunsup.plot needs matplotlib, which comes with the extra skunsup[plot]. "
        "Install it with: pip install matplotlib"
    ) from error

from skunsup.plot._biplot import BiplotDisplay
from skunsup.plot._components import ComponentsDisplay
from skunsup.plot._dendrogram import DendrogramDisplay
from skunsup.plot._embedding import EmbeddingDisplay
from skunsup.plot._gap import GapDisplay
from skunsup.plot._heatmap import HeatmapDisplay
from skunsup.plot._profile import ProfileDisplay
from skunsup.plot._scree import ScreeDisplay
from skunsup.plot._selection import SelectionDisplay
from skunsup.plot._sensitivity import SensitivityDisplay
from skunsup.plot._signals import SignalsDisplay
from skunsup.plot._silhouette import SilhouetteDisplay

__all__ = [
    "BiplotDisplay",
    "ComponentsDisplay",
    "DendrogramDisplay",
    "EmbeddingDisplay",
    "GapDisplay",
    "HeatmapDisplay",
    "ProfileDisplay",
    "ScreeDisplay",
    "SelectionDisplay",
    "SensitivityDisplay",
    "SignalsDisplay",
    "SilhouetteDisplay",
]
