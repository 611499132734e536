"""The table that statistics textbooks use for PCA and clustering."""

from importlib.resources import files
from typing import Any

import numpy as np
from sklearn.utils import Bunch

DESCRIPTION = """\
Violent crime in the 50 US states, 1973.

Murder, Assault and Rape are arrests per 100,000 residents. UrbanPop is the percentage of the
population that lives in urban areas. There is no target.

Sources: World Almanac and Book of Facts 1975; Statistical Abstracts of the United States 1975;
McNeil (1977), Interactive Data Analysis. Distributed with R as datasets::USArrests.
"""


def load_usarrests(*, return_X_y: bool = False, as_frame: bool = False) -> Bunch | tuple[Any, None]:
    """Load the arrest rates of the 50 US states in 1973.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, None)`` instead of a Bunch. The table has no target.
    as_frame : bool, default=False
        Make ``data`` a pandas DataFrame, with the states as its index.

    Returns
    -------
    usarrests : Bunch
        ``data`` of shape (50, 4), ``feature_names``, ``row_names`` (the states), ``target``
        (None), ``frame`` (None unless ``as_frame``) and ``DESCR``, which credits the sources.

    Examples
    --------
    >>> from skunsup.datasets import load_usarrests
    >>> load_usarrests().feature_names
    ['Murder', 'Assault', 'UrbanPop', 'Rape']
    """
    lines = (files(__package__) / "usarrests.csv").read_text().splitlines()
    cells = np.loadtxt(lines, dtype=str, delimiter=",", quotechar='"')
    features, states = cells[0, 1:].tolist(), cells[1:, 0].tolist()
    data: Any = cells[1:, 1:].astype(np.float64)
    if as_frame:
        import pandas as pd

        data = pd.DataFrame(data, index=pd.Index(states, name="State"), columns=features)
    if return_X_y:
        return data, None
    return Bunch(
        data=data,
        target=None,
        frame=data if as_frame else None,
        feature_names=features,
        row_names=states,
        DESCR=DESCRIPTION,
    )
