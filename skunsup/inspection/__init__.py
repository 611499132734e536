"""Say what a fitted model's components or clusters stand for."""

from skunsup.inspection._description import ClusterDescription, describe_clusters
from skunsup.inspection._ranking import TopFeatures
from skunsup.inspection._top_features import top_features

__all__ = ["ClusterDescription", "TopFeatures", "describe_clusters", "top_features"]
