"""
How sure is each row's cluster?
===============================

A Gaussian mixture gives each penguin a probability of belonging to each of three groups. It sees
four measurements in their own units, and we erase a tenth of them first.

**What to look for.** The groups are long and tilted, and each is nearly one species. The doubtful
penguins lie where two groups meet, or have lost the measurement that would tell them apart: most
often the length of the bill, without which an Adelie is much like a Chinstrap.
"""

import matplotlib.pyplot as plt
import numpy as np

from skunsup import MixtureClustering
from skunsup.datasets import load_penguins
from skunsup.plot import EmbeddingDisplay

penguins = load_penguins().frame.dropna(subset="body_mass_g")
sizes = penguins.filter(regex="_(mm|g)$")
X = sizes.mask(np.random.default_rng(0).random(sizes.shape) < 0.1)
model = MixtureClustering(3, random_state=0).fit(X)

axes = ["flipper_length_mm", "bill_length_mm"]
colorings = {
    "Species": penguins["species"],
    "Cluster": model.labels_,
    "Probability of that cluster": model.predict_proba(X).max(axis=1),
}
figure, panels = plt.subplots(1, 3, figsize=(14, 2.9), layout="constrained")
for ax, (title, labels) in zip(panels, colorings.items(), strict=True):
    display = EmbeddingDisplay(sizes[axes], labels=labels, axis_names=axes, legend_title=title)
    display.plot(ax, ellipses=title == "Cluster")
plt.show()
