"""Components as a grid of images."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from skunsup.plot._canvas import axes_for


def draw_images(ax: Axes | None, images: NDArray, *, is_signed: bool) -> tuple[Axes, AxesImage]:
    grid = mosaic(images, is_signed=is_signed)
    inches = min(1.5 * math.sqrt(len(images)) + 0.5, 6.5) / max(grid.shape)
    ax = axes_for(ax, inches * grid.shape[1] + 0.1, inches * grid.shape[0] + 0.1)
    ax.set_axis_off()
    return ax, ax.imshow(grid, interpolation="nearest" if max(grid.shape) < 500 else None)


def as_images(rows: NDArray, shape: Sequence[int] | None) -> NDArray:
    is_image = shape is not None and np.ndim(shape) == 1 and tuple(shape[2:]) in ((), (1,), (3,))
    if shape is None or not is_image or len(shape) < 2 or math.prod(shape) != rows.shape[1]:
        raise ValueError(
            f"image_shape={shape!r} does not describe components of {rows.shape[1]} features. "
            "Give (height, width) or (height, width, 3), with that product."
        )
    return rows.reshape(len(rows), shape[0], shape[1], -1)


def mosaic(images: NDArray, *, is_signed: bool) -> NDArray:
    """The images side by side in one RGBA picture, with clear gaps between them."""
    count, height, width, _ = images.shape
    high = (np.abs(images) if is_signed else images).max(axis=(1, 2, 3), keepdims=True)
    low = -high if is_signed else images.min(axis=(1, 2, 3), keepdims=True)
    shades = np.divide(images - low, high - low, out=np.full_like(images, 0.5), where=high > low)

    n_rows = max(1, math.floor(math.sqrt(count * width / height)))
    # Prefer a full last row, if a grid up to three times as wide as tall has one.
    n_rows = next(
        (n for n in range(n_rows, 0, -1) if count % n == 0 and 3 * n**2 >= n_rows**2), n_rows
    )
    n_columns = math.ceil(count / n_rows)
    gap = max(1, max(height, width) // 24)
    grid = np.zeros((math.ceil(count / n_columns) * (height + gap), n_columns * (width + gap), 4))
    grid[..., :3] = 1
    for position, shade in enumerate(shades):
        top, left = np.multiply(divmod(position, n_columns), (height + gap, width + gap))
        grid[top : top + height, left : left + width, :3] = shade
        grid[top : top + height, left : left + width, 3] = 1
    return grid[:-gap, :-gap]
