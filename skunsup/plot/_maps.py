"""Components as maps over electrodes or sites."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CloughTocher2DInterpolator, NearestNDInterpolator
from scipy.spatial import ConvexHull

from skunsup.plot._canvas import (
    AS_TYPED,
    DIVERGING,
    INK,
    NAME_SIZE,
    FullTicks,
    add_panel,
    frame_for,
    longest_inches,
)
from skunsup.plot._inputs import as_floats

GRID_SIDE = 96
MAX_MARKED_SITES = 300
KEY_INCHES, TITLE_INCHES = 0.9, 0.25


def checked_sites(positions: ArrayLike | None, n_features: int) -> NDArray:
    if (shape := None if positions is None else np.shape(positions)) != (n_features, 2):
        raise ValueError(
            f"positions has shape {shape}, but maps need ({n_features}, 2): "
            "x and y for each feature. Project three coordinates onto a plane first."
        )
    sites = as_floats(positions, "positions").astype(np.float64)
    if np.linalg.matrix_rank(sites - sites[0], rtol=1e-9) < 2:
        raise ValueError("The positions lie on one line. Give one coordinate each, to draw curves.")
    return sites


def draw_maps(
    ax: Axes | None, sites: NDArray, weights: NDArray, names: NDArray, *, are_centers: bool
) -> tuple[Axes, list[Axes]]:
    """A panel for each row of weights, within the convex hull of the sites."""
    n_maps = len(weights)
    if not are_centers:  # A component's scale says nothing about where it lies.
        largest = np.abs(weights).max(axis=1, keepdims=True)
        weights = weights / np.where(largest > 0, largest, 1)
    limit = np.abs(weights).max() or 1
    norm = Normalize(-limit, limit)
    (left, bottom), (right, top) = sites.min(axis=0), sites.max(axis=0)
    outline = sites[ConvexHull(sites - sites[0]).vertices]

    n_columns = min(n_maps, math.ceil(math.sqrt(2 * n_maps)))
    side = max(np.clip(7 / n_columns, 1.25, 2.2), 0.15 + longest_inches(names, NAME_SIZE + 1))
    height = math.ceil(n_maps / n_columns) * (side + TITLE_INCHES)
    ax, inches = frame_for(ax, n_columns * side + KEY_INCHES, height)
    area = inches - (min(KEY_INCHES, 0.3 * inches[0]), 0)
    n_columns = max(
        range(1, n_maps + 1),
        key=lambda n: min(area[0] / n, area[1] / math.ceil(n_maps / n) - TITLE_INCHES),
    )
    n_rows = math.ceil(n_maps / n_columns)
    cell = area / (n_columns, n_rows)
    size = 0.95 * cell - (0, min(TITLE_INCHES, 0.3 * cell[1]))

    panels = []
    for i, field in enumerate(interpolate(sites, weights)):
        corner = cell * (i % n_columns, n_rows - 1 - i // n_columns) + 0.025 * cell
        panel = add_panel(ax, inches, corner, size)
        extent = left, right, bottom, top
        image = panel.imshow(field, DIVERGING, norm, origin="lower", extent=extent)
        edge = Polygon(outline, fill=False, edgecolor=INK, linewidth=0.6, clip_on=False)
        image.set_clip_path(panel.add_patch(edge))
        if len(sites) <= MAX_MARKED_SITES:
            panel.scatter(sites[:, 0], sites[:, 1], s=2, color=INK, linewidth=0, clip_on=False)
        panel.set_title(names[i], fontsize=NAME_SIZE + 1, pad=4, **AS_TYPED)
        panel.set_axis_off()
        panels.append(panel)

    length = min(0.8 * inches[1], 2.5)
    key = add_panel(ax, inches, (area[0] + 0.1, (inches[1] - length) / 2), (0.1, length))
    bar = ax.figure.colorbar(panels[0].images[0], cax=key, format=FullTicks())
    bar.set_label("Difference from the mean" if are_centers else "Weight / largest", size=NAME_SIZE)
    key.tick_params(labelsize=NAME_SIZE)
    key.locator_params(nbins=4)
    return ax, panels


def interpolate(sites: NDArray, weights: NDArray) -> NDArray:
    """Each row of weights on a grid over the sites, by a smooth surface through their values."""
    low, span = sites.min(axis=0), np.ptp(sites, axis=0)
    steps = (np.arange(GRID_SIDE) + 0.5) / GRID_SIDE
    grid = np.stack(np.meshgrid(steps, steps), axis=-1) * span / span.max()
    points, unit = (sites - low) / span.max(), np.abs(weights).max() or 1
    fields = CloughTocher2DInterpolator(points, weights.T / unit)(grid) * unit
    # Cells that straddle the hull take the nearest value, so that the clipped edge is clean.
    outside = np.isnan(fields[..., 0])
    known = np.vstack([grid[~outside], points]), np.vstack([fields[~outside], weights.T])
    fields[outside] = NearestNDInterpolator(*known)(grid[outside])
    return np.moveaxis(fields, -1, 0)
