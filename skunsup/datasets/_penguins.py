"""A small table with categories, gaps and known groups."""

from importlib.resources import as_file, files
from typing import TYPE_CHECKING

from sklearn.utils import Bunch

if TYPE_CHECKING:
    import pandas as pd

DESCRIPTION = """\
344 penguins of three species, measured near Palmer Station, Antarctica, from 2007 to 2009.

The columns are the island, the bill's length and depth and the flipper's length in millimetres,
the body mass in grams, the sex and the year. 19 values are missing. The target is the species.

Collected by Kristen Gorman and the Palmer Station Long Term Ecological Research program. Packaged
for R as palmerpenguins by Horst, Hill and Gorman (2020). Licence: CC0.
"""


def load_penguins(
    *, return_X_y: bool = False, as_frame: bool = True
) -> "Bunch | tuple[pd.DataFrame, pd.Series]":
    """Load the Palmer penguins: measurements, categories and missing values. It needs pandas.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.
    as_frame : bool, default=True
        With False, ``data`` and ``target`` are arrays of objects, since some columns are text.

    Returns
    -------
    penguins : Bunch
        ``data`` of shape (344, 7), ``target`` (the species), ``feature_names``, ``frame`` (both
        together, or None without ``as_frame``) and ``DESCR``, which credits the sources.

    Examples
    --------
    >>> from skunsup.datasets import load_penguins
    >>> X, species = load_penguins(return_X_y=True)
    >>> X.shape, int(X.isna().sum().sum()), species.unique().tolist()
    ((344, 7), 19, ['Adelie', 'Gentoo', 'Chinstrap'])
    """
    import pandas as pd

    with as_file(files(__package__) / "penguins.csv") as path:
        frame = pd.read_csv(path, dtype=dict.fromkeys(["species", "island", "sex"], "category"))
    data, target = frame.drop(columns="species"), frame["species"]
    features = data.columns.tolist()
    if not as_frame:
        frame, data, target = None, data.to_numpy(), target.to_numpy()
    if return_X_y:
        return data, target
    return Bunch(data=data, target=target, frame=frame, feature_names=features, DESCR=DESCRIPTION)
