"""
Should the columns be scaled before PCA?
========================================

USArrests gives three arrest rates and the urban share of the population for each US state.
Assaults are counted in hundreds and murders in ones, so their variances are far apart.

**What to look for.** Unscaled, the first component is Assault and little else, and it claims 97%
of the variance only because of that column's size. Scaled, the three crimes point the same way
and make the first component a general crime rate, while the second is mostly urbanisation.
California is high on both, and Mississippi has much crime for so rural a state.
"""

import matplotlib.pyplot as plt

from skunsup import DeflationPCA
from skunsup.datasets import load_usarrests
from skunsup.plot import BiplotDisplay

X = load_usarrests(as_frame=True).data

figure, (left, right) = plt.subplots(
    1, 2, figsize=(13, 6), width_ratios=[2, 3], layout="constrained"
)
BiplotDisplay.from_estimator(DeflationPCA().fit(X), X, ax=left, row_names=False)
left.set_title("As measured")
BiplotDisplay.from_estimator(DeflationPCA(scale=True).fit(X), X, ax=right)
right.set_title("Scaled to unit variance")
plt.show()
