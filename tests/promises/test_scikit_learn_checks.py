import pytest
from sklearn import config_context
from sklearn.base import is_clusterer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import skunsup

DEFAULTS = [getattr(skunsup, name)() for name in skunsup.__all__]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")  # Two checks have four rows.
@checks.parametrize_with_checks(DEFAULTS)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("default", DEFAULTS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_get_feature_names_out_error,
        checks.check_global_output_transform_pandas,
        checks.check_global_set_output_transform_polars,
        checks.check_param_validation,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_further_checks(default, check):
    check(type(default).__name__, default)


def test_it_stands_in_the_middle_of_a_searched_pipeline(estimator, X):
    pipeline = make_pipeline(estimator, skunsup.LloydKMeans(random_state=0))
    grid = {f"{pipeline.steps[-1][0]}__n_clusters": [1, 4]}
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, grid, cv=folds, error_score="raise").fit(X)
    assert is_clusterer(search)
    assert search.best_estimator_[-1].n_clusters == 4


def test_weights_are_routed_through_a_pipeline(X):
    with config_context(enable_metadata_routing=True):
        kmeans = skunsup.LloydKMeans(2, random_state=0).set_fit_request(sample_weight=True)
        make_pipeline(skunsup.DeflationPCA(2), kmeans).fit(X, sample_weight=[2] * len(X))
    assert kmeans.cluster_sizes_.sum() == 2 * len(X)
