"""
Which rows do not fit the pattern?
==================================

Twelve simulated sensors follow three hidden causes. We fit PCA to a period of normal running.
Later, one sensor reads backwards for a while: each of its values is plausible, but no longer agrees
with the others.

**What to look for.** The faulty sensor never leaves its usual range, so a limit on it would not
trip. The reconstruction error, which is the part of a row that the three components cannot
explain, rises far above its control limit. It dips only where the true reading is near zero, and so
is the same backwards.
"""

import matplotlib.pyplot as plt
import numpy as np

from skunsup import DeflationPCA

rng = np.random.default_rng(0)
X = rng.normal(size=(1400, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.1, (1400, 12))
normal, later = X[:1000], X[1000:].copy()
later[250:300, 0] *= -1

pca = DeflationPCA(3).fit(normal)
_, threshold = pca.control_limits(0.999)

figure, (top, bottom) = plt.subplots(2, 1, figsize=(8, 5), sharex=True, layout="constrained")
top.plot(later[:, 0], linewidth=0.8)
top.set_ylabel("The faulty sensor")
bottom.semilogy(pca.reconstruction_error(later), ".", markersize=4)
bottom.axhline(threshold, color="black", linestyle="--", linewidth=1, label="99.9% of normal rows")
bottom.set(xlabel="Time", ylabel="Reconstruction error")
for ax in (top, bottom):
    ax.axvspan(249.5, 299.5, color="orange", alpha=0.2, linewidth=0, label="Fault")
bottom.legend(loc="upper left", frameon=False)
plt.show()
