"""
What if a row belongs to several groups?
========================================

We simulate the word counts of 90 documents, each a blend of three topics. k-means must give each
document to one cluster. NMF gives it an amount of each topic.

**What to look for.** Each bar is a document, in the same order in all three panels. NMF's shares
follow the true blends closely. k-means finds the main topic, but makes an even blend look as pure
as any other document.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment

from skunsup import NNMF, LloydKMeans

rng = np.random.default_rng(0)
topics = rng.dirichlet(np.full(200, 0.1), size=3)
blends = rng.dirichlet(np.full(3, 0.5), size=90)
blends = blends[np.lexsort((-blends.max(axis=1), blends.argmax(axis=1)))]
counts = rng.poisson(400 * blends @ topics)

nmf = NNMF(3, beta_loss="kullback-leibler", random_state=0)
words = nmf.fit_transform(counts) * nmf.components_.sum(axis=1)
memberships = {
    "True blends": blends,
    "NMF": words / words.sum(axis=1, keepdims=True),
    "k-means": np.eye(3)[LloydKMeans(3, random_state=0).fit_predict(counts)],
}

figure, axes = plt.subplots(3, 1, figsize=(8, 5.5), sharex=True, layout="constrained")
for ax, (name, shares) in zip(axes, memberships.items(), strict=True):
    # A model numbers its topics in its own way, so match them to the true ones.
    shares = shares[:, linear_sum_assignment(blends.T @ shares, maximize=True)[1]]
    tops = shares.cumsum(axis=1)
    for share, top, colour in zip(shares.T, tops.T, ["#0072B2", "#E69F00", "#009E73"], strict=True):
        ax.bar(range(len(share)), share, bottom=top - share, width=0.9, color=colour)
    ax.set(title=name, ylabel="Share", xlim=(-0.5, 89.5), ylim=(0, 1))
axes[-1].set_xlabel("Document")
plt.show()
