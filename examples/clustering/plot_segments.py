"""
What is each cluster?
=====================

Ward's linkage puts 344 penguins into three clusters by four body measurements. It is told nothing
of their species, island or sex.

**What to look for.** In the heatmap, the strip of clusters nearly repeats that of the species, and
within each the branches part the males from the females. The profile says the same in the table's
own units: one cluster is the heavy Gentoos of Biscoe, and the other two differ most in the length
of the bill.
"""

import matplotlib.pyplot as plt
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering
from skunsup.datasets import load_penguins
from skunsup.plot import HeatmapDisplay, ProfileDisplay

penguins = load_penguins().frame
measurements = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
select = make_column_transformer((SimpleImputer(), measurements), verbose_feature_names_out=False)
model = make_pipeline(select, StandardScaler(), LinkageClustering(3)).fit(penguins)

figure, (left, right) = plt.subplots(
    1, 2, figsize=(12, 6), width_ratios=[5, 3], layout="constrained"
)
HeatmapDisplay.from_estimator(model, penguins, ax=left, labels=penguins[["species", "sex"]])
ProfileDisplay.from_estimator(model, penguins, ax=right, n_features=10)
plt.show()
