"""Choose a model, and find out how far to trust it."""

from skunsup._core.selection.result import Selection
from skunsup.model_selection._component_stability import (
    ComponentStabilityResult,
    component_stability,
)
from skunsup.model_selection._gap import GapResult, gap_statistic
from skunsup.model_selection._scorers import make_cluster_scorer
from skunsup.model_selection._sensitivity import SensitivityResult, cluster_sensitivity
from skunsup.model_selection._stability import StabilityResult, cluster_stability

__all__ = [
    "ComponentStabilityResult",
    "GapResult",
    "Selection",
    "SensitivityResult",
    "StabilityResult",
    "cluster_sensitivity",
    "cluster_stability",
    "component_stability",
    "gap_statistic",
    "make_cluster_scorer",
]
