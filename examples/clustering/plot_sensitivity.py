"""
Do the clusters survive another distance?
=========================================

Scaling, metric and linkage are the analyst's choices. We cluster 178 wines into three groups under
each combination, and measure how far every two results agree: 1 is the same partition, and 0 is
chance.

**What to look for.** Unscaled, the Euclidean and Manhattan distances agree fully, but only because
both see little but proline, the column with by far the largest numbers. No scaled result is much
like an unscaled one, and the scaled ones agree only in part. These clusters owe as much to the
choices as to the wines, and a report of them must say so.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering
from skunsup.plot import SensitivityDisplay

model = Pipeline([("scaling", "passthrough"), ("tree", LinkageClustering(3, linkage="complete"))])
grid = {
    "scaling": ["passthrough", StandardScaler()],
    "tree__metric": ["euclidean", "manhattan", "cosine", "correlation"],
}
SensitivityDisplay.from_estimator(model, load_wine().data, grid)
plt.show()
