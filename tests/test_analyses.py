"""Whole analyses of real data, from the raw table to the figure."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

from skunsup import FastICAEstimator, LloydKMeans
from skunsup.model_selection import component_stability
from skunsup.plot import ComponentsDisplay, ProfileDisplay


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
