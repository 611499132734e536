"""Whole analyses of real data, from the raw table to the figure."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

from skunsup import DeflationPCA, FastICAEstimator, LloydKMeans
from skunsup.model_selection import component_stability
from skunsup.plot import BiplotDisplay, ComponentsDisplay, ProfileDisplay


def test_segment_loan_applications_and_describe_the_segments(shared_data):
    credit = pd.read_csv(shared_data / "credit.csv")
    numbers = make_pipeline(SimpleImputer(strategy="median"), QuantileTransformer(random_state=0))
    encode = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(), ["Home", "Marital", "Job"]),
    )
    model = make_pipeline(encode, LloydKMeans(4, random_state=0)).fit(credit)
    display = ProfileDisplay.from_estimator(model, credit)
    display.figure_.canvas.draw()

    table = display.description.to_frame().set_index(["feature", "cluster"])["mean"].sort_index()
    segments = credit.groupby(model[-1].labels_)
    np.testing.assert_allclose(table["Income"], segments["Income"].mean())
    single = table["Marital=single"].idxmax()
    assert table["Marital=single"][single] > 0.9
    assert table["Age"].idxmin() == single


def test_find_the_scales_of_a_survey_and_flag_unusual_respondents(shared_data, rng):
    answers = pd.read_csv(shared_data / "survey_bfi.csv").loc[:, "A1":"O5"]
    choice = DeflationPCA("auto", scale=True).fit(answers).selection_
    size = choice.params[choice.close.min()]["n_components"]  # The fewest that do as well.
    pca = DeflationPCA(size, scale=True, rotation="varimax").fit(answers)
    loadings = pd.DataFrame(pca.loadings_, columns=answers.columns)
    scales = loadings.abs().idxmax().groupby(answers.columns.str[0]).unique()
    assert size == 5
    assert choice.params[choice.best_index]["n_components"] in (5, 6)
    assert sorted(np.concatenate(scales.to_numpy())) == [0, 1, 2, 3, 4]
    assert (loadings["A1"] * loadings["A2"]).min() < -0.3  # A1 is worded the other way round.

    def is_unusual(rows):
        t2_limit, error_limit = pca.control_limits(0.999)
        return (pca.hotelling_t2(rows) > t2_limit) | (pca.reconstruction_error(rows) > error_limit)

    labels = np.where(is_unusual(answers), "unusual", "typical")
    careless = pd.DataFrame(rng.choice([1, 6], (100, 25)), columns=answers.columns)
    assert 0.005 < (labels == "unusual").mean() < 0.08
    assert is_unusual(careless).mean() > 0.95

    display = BiplotDisplay.from_estimator(pca, answers, labels=labels, n_arrows=10)
    display.figure_.canvas.draw()
    assert len({text.get_text()[0] for text in display.arrow_texts_}) == 2


def test_find_the_stable_sources_of_an_eeg_map_them_and_remove_the_blinks(shared_data):
    recording = np.load(shared_data / "eeg_eeglab32.npz")
    X, channels = recording["X"], recording["channels"].tolist()
    result = component_stability(FastICAEstimator(), X, n_runs=6, random_state=0)
    ica, stable = result.estimator, np.flatnonzero(result.stability > 0.95)
    assert 12 <= len(stable) <= 26

    x, y, z = recording["xyz"].T
    positions = np.column_stack([-y, x]) / np.sinc(np.arccos(z) / np.pi)[:, None]
    maps = ComponentsDisplay.from_estimator(ica, positions=positions, components=stable)
    assert len(maps.axes_) == len(stable)

    blink = stable[ica.kurtosis_[stable].argmax()]
    forehead = channels.index("FPz")
    assert np.abs(ica.mixing_[:, blink]).argmax() == forehead
    cleaned = ica.remove(X, [blink])
    assert np.ptp(cleaned[:, forehead]) < 0.5 * np.ptp(X[:, forehead])
