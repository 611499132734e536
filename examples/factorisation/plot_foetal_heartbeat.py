"""
Can we hear a foetus's heart under its mother's?
================================================

This recording is **simulated**. Five electrodes on the abdomen pick up the mother's heart at 72
beats a minute, a foetal heart at 139 that is about ten times weaker, breathing, mains hum and
noise. In a real recording each heart takes up two or three components, and not one.

**What to look for.** In the electrodes only the mother's beats stand out. Among the sources, one
has her beat and another has a beat nearly twice as fast, which is the foetus's. Breathing and hum
get a source each, and the last is the noise that is left.
"""

import matplotlib.pyplot as plt
import numpy as np

from skunsup import FastICAEstimator
from skunsup.plot import SignalsDisplay

RATE = 250
time = np.arange(20 * RATE) / RATE
rng = np.random.default_rng(0)


def heartbeat(per_minute):
    """The P, Q, R, S and T waves, each a bump with a place, a width and a height."""
    phase = time * per_minute / 60 % 1
    waves = [(0.2, 0.03, 0.12), (0.37, 0.012, -0.15), (0.4, 0.014, 1), (0.43, 0.012, -0.25)]
    waves.append((0.68, 0.06, 0.25))
    return sum(height * np.exp(-(((phase - at) / width) ** 2)) for at, width, height in waves)


breathing, hum = np.sin(2 * np.pi * 0.3 * time), np.sin(2 * np.pi * 50 * time)
sources = np.column_stack([heartbeat(72), 0.1 * heartbeat(139), 0.15 * breathing, 0.04 * hum])
gains = rng.uniform(0.5, 1.5, (4, 5)) * rng.choice([-1, 1], (4, 5))
X = sources @ gains + rng.normal(0, 0.004, (len(time), 5))

ica = FastICAEstimator(random_state=0).fit(X)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
electrodes = [f"Electrode {number}" for number in range(1, 6)]
SignalsDisplay(X, names=electrodes, sampling_rate=RATE).plot(left, window=(0, 4))
left.set_title("Simulated recording")
SignalsDisplay.from_estimator(ica, X, ax=right, sampling_rate=RATE, window=(0, 4))
right.set_title("Independent sources")
plt.show()
