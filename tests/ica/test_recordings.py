import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import butter, find_peaks, sosfiltfilt

from skunsup import FastICAEstimator

GAUSSIAN_LOG_COSH = 0.3745672


@pytest.fixture(scope="module")
def eeg(shared_data):
    with np.load(shared_data / "eeg_eeglab32.npz") as recording:
        return recording["X"], list(recording["channels"])


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("seed", range(3))
def test_separates_the_heartbeats_of_mother_and_foetus(shared_data, algorithm, seed):
    X = np.loadtxt(shared_data / "foetal_ecg.csv", delimiter=",", skiprows=1)[:, 1:]

    def steady_rates(signals):
        """Beats per minute, of the signals whose tall peaks come at even intervals."""
        for signal in abs(signals - signals.mean(axis=0)).T / signals.std(axis=0)[:, None]:
            intervals = np.diff(find_peaks(signal, height=3, distance=25)[0]) / 250
            if len(intervals) > 10 and intervals.std() < 0.1 * intervals.mean():
                yield 60 / intervals.mean()

    assert all(rate < 90 for rate in steady_rates(X))
    sources = FastICAEstimator(algorithm=algorithm, random_state=seed).fit_transform(X)
    rates = list(steady_rates(sources))
    assert min(rates) == pytest.approx(81, abs=2)
    assert max(rates) == pytest.approx(134, abs=2)


def test_remove_takes_the_blinks_out_of_the_eeg(eeg):
    X, channels = eeg
    forehead, back = channels.index("FPz"), channels.index("Oz")
    ica = FastICAEstimator(random_state=0).fit(X)
    blink = ica.kurtosis_.argmax()
    assert abs(ica.mixing_[:, blink]).argmax() == forehead
    cleaned = ica.remove(X, blink)

    peaks, _ = find_peaks(X[:, forehead], height=200, distance=64)
    assert len(peaks) >= 10

    def height(recording):  # Of the mean blink, above the level a third of a second around it.
        trace = recording[:, forehead]
        return (trace[peaks] - (trace[peaks - 40] + trace[peaks + 40]) / 2).mean()

    assert height(X) > 250
    assert abs(height(cleaned)) < 0.1 * height(X)
    assert np.corrcoef(X[:, back], cleaned[:, back])[0, 1] > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_defaults_do_as_well_as_picard_on_the_eeg(eeg, imbalance, seed):
    Y = FastICAEstimator(random_state=seed).fit_transform(eeg[0].astype(np.float64))
    assert imbalance(Y).max() < 2e-4
    # python-picard reaches 1.0575, and scikit-learn 1.0467.
    assert abs(np.log(np.cosh(Y)).mean(axis=0) - GAUSSIAN_LOG_COSH).sum() > 0.995 * 1.0575


@pytest.mark.parametrize("image", ["camera", "grass"])
def test_defaults_converge_on_image_patches(shared_data, imbalance, image):
    with np.load(shared_data / "natural_images.npz") as images:
        X = sliding_window_view(images[image] / 255, (7, 7))[::4, ::4].reshape(-1, 49)
    ica = FastICAEstimator(random_state=0).fit(X - X.mean(axis=1, keepdims=True))
    assert ica.n_components_ == 48
    assert imbalance(ica.transform(X)).max() < 2e-4


def test_a_filtered_float32_eeg_with_an_average_reference_has_no_ghost_source(eeg):
    X = eeg[0].astype(np.float64)
    X = (X - X.mean(axis=1, keepdims=True)).astype(np.float32).astype(np.float64)
    X = sosfiltfilt(butter(4, 0.6, output="sos"), X, axis=0)
    ica = FastICAEstimator(random_state=0).fit(X)
    assert ica.n_components_ == 31
    X[:, 5] = X[:, [4, 6]].mean(axis=1)  # A repaired channel leaves the fitted subspace.
    assert ica.remove(X, 30).std(axis=0).max() < 1.1 * X.std(axis=0).max()
