"""
Can PCA remove a batch effect?
==============================

We simulate 200 genes in three cell types, measured on two days. The day shifts every gene a
little, which adds up to more than the difference between the types.

**What to look for.** As measured, the first component is the day, and each type appears twice.
Once that component is subtracted, the days mix and the three types stand apart. This is safe only
because each day has the same mix of types. If it did not, the component would hold biology too, and
that would go with it.
"""

import matplotlib.pyplot as plt
import numpy as np

from skunsup import DeflationPCA
from skunsup.plot import EmbeddingDisplay

rng = np.random.default_rng(0)
cell_type, day = np.tile([0, 1, 2], 80), np.repeat([0, 1], 120)
X = rng.normal(0, 0.5, (3, 200))[cell_type] + rng.normal(0, 1, (2, 200))[day]
X += rng.normal(size=X.shape)

batch = DeflationPCA(1).fit(X)
corrected = X - batch.transform(X) @ batch.components_

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
colourings = {"day": np.array(["Monday", "Friday"])[day], "type": np.array([*"ABC"])[cell_type]}
for row, (name, table) in zip(
    axes, {"As measured": X, "Corrected": corrected}.items(), strict=True
):
    pca = DeflationPCA(2).fit(table)
    for ax, (colouring, labels) in zip(row, colourings.items(), strict=True):
        EmbeddingDisplay.from_estimator(pca, table, ax=ax, labels=labels)
        ax.set_title(f"{name}, by {colouring}")
plt.show()
