"""
Which notes are in this tune?
=============================

We synthesise the opening of "Frère Jacques", in which each note rings on into the next. Its
spectrogram is nearly a sum of fixed spectra, each with a loudness that changes over time. That is
the model of NMF, which is told only that there are five.

**What to look for.** Each component is one note: a fundamental with evenly spaced overtones, from
which we read its name. Its activation rises whenever that note is struck, so the right-hand panel
is the score: C D E C, C D E C, E F G, E F G.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import spectrogram

from skunsup import NNMF
from skunsup.plot import ComponentsDisplay, SignalsDisplay

RATE, BEAT = 8000, 0.4
PITCHES = {"C": 261.6, "D": 293.7, "E": 329.6, "F": 349.2, "G": 392.0}

time = np.arange(int(16.5 * BEAT * RATE)) / RATE
sound = np.zeros_like(time)
for beat, note in enumerate("CDECCDECEFG EFG "):
    if note in PITCHES:
        age = np.maximum(time - (beat + 0.5) * BEAT, 0)
        tone = sum(np.sin(2 * np.pi * k * PITCHES[note] * age) / k for k in range(1, 6))
        sound += tone * np.exp(-5 * age) * (1 - np.exp(-100 * age))

hertz, seconds, magnitudes = spectrogram(sound, RATE, "hann", 1024, 896, mode="magnitude")
hertz, X = hertz[hertz < 2100], magnitudes[hertz < 2100].T

nmf = NNMF(5, beta_loss="kullback-leibler", random_state=0).fit(X)
fundamentals = hertz[nmf.components_.argmax(axis=1)]
names = [min(PITCHES, key=lambda note: abs(PITCHES[note] - found)) for found in fundamentals]
highest_first = np.argsort(-fundamentals)

figure, axes = plt.subplot_mosaic("AA;BC", figsize=(10, 6.5), layout="constrained")
axes["A"].pcolormesh(seconds, hertz, np.sqrt(X.T), cmap="gray_r", rasterized=True)
axes["A"].set(title="Spectrogram", xlabel="Time (s)", ylabel="Frequency (Hz)")
spectra = ComponentsDisplay(nmf.components_, names=names)
spectra.plot(axes["B"], positions=hertz, components=highest_first)
axes["B"].set(title="Components", xlabel="Frequency (Hz)")
SignalsDisplay.from_estimator(
    nmf, X, ax=axes["C"], names=names, times=seconds, components=highest_first
)
axes["C"].set(title="Activations", xlabel="Time (s)")
plt.show()
