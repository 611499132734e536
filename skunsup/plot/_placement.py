"""Write names beside their points so that none covers another."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform
from numpy.typing import ArrayLike, NDArray

from skunsup.plot._canvas import AS_TYPED, INK, NAME_SIZE

# Where a name may stand: a direction from its point, and a distance in points. Best first.
ANGLES = np.radians([90, 270, 0, 180, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
RADII = [3.0, 9.0, 15.0, 23.0, 33.0]
UNIT_VECTORS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
DIRECTIONS = np.vstack(
    [np.tile(UNIT_VECTORS, (len(RADII), 1)), [0, 0]]
)  # The last is on the point.
DISTANCES = np.append(np.repeat(RADII, len(ANGLES)), 0)
HAS_LINE = np.greater(DISTANCES, RADII[0])
# Costs are in points of distance.
COST_OF_COVERING = 20  # Of covering a point or a line.
COST_OF_HIDING_GROUP = 600  # Of covering all of a group, and in proportion for a part.
COST_OF_AMBIGUITY = 7  # Of being as near to another point as to its own, with no line to it.
FORBIDDEN = 1e6


class NamePlacer(Artist):
    """Moves its names apart just before they are drawn.

    Only then is the size of the axes known. Earlier names have the first choice, a name that has
    moved far gets a line to its point, and one that has no room is hidden.
    """

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax = ax
        self.texts: list[Annotation] = []
        self.costs: list[NDArray] = []
        self.obstacles, self.shares = np.empty((0, 2)), np.empty(0)
        self.set(in_layout=False, zorder=2.5)
        ax.add_artist(self)

    def write(
        self, name: str, point: NDArray, toward: ArrayLike | None = (0, 0), **style: Any
    ) -> Annotation:
        """Add a name, by preference on the side of its point that `toward` points to.

        With `toward=None` it may also stand on the point itself.
        """
        style = {"fontsize": NAME_SIZE, "color": INK, **style, **AS_TYPED}
        text = self.ax.annotate(
            name,
            tuple(point),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            **style,
        )
        text.set_in_layout(False)
        halo = 3.5 if toward is None else 2
        text.set_path_effects([withStroke(linewidth=halo, foreground="white", alpha=0.85)])
        self.texts.append(text)
        costs = DISTANCES + np.arange(len(DISTANCES)) % len(ANGLES) / 8
        if toward is not None:
            costs -= 5 * DIRECTIONS @ np.asarray(toward) / (np.linalg.norm(np.asarray(toward)) or 1)
            costs[-1] = FORBIDDEN
        self.costs.append(costs)
        return text

    def avoid(self, points: NDArray, share: float = 0) -> None:
        """Keep names off these points. `share` is how much of a group each of them stands for."""
        self.shares = np.append(self.shares, np.full(len(points), share))
        self.obstacles = np.vstack([self.obstacles, points])

    def draw(self, renderer: RendererBase) -> None:
        if not self.texts:
            return
        pixels = renderer.points_to_pixels(1.0)
        for text in self.texts:
            text.set_visible(True)
        anchors = self.ax.transData.transform([text.xy for text in self.texts]) / pixels
        sizes = [text.get_window_extent(renderer).size for text in self.texts]
        halves = np.array(sizes) / pixels / 2 + [1, 0.3]
        # The edge of the name, and not its middle, keeps the distance.
        sides = DIRECTIONS / np.abs(DIRECTIONS).max(axis=1, keepdims=True).clip(min=0.5)
        offsets = DIRECTIONS * DISTANCES[:, None] + sides * halves[:, None]
        places = anchors[:, None] + offsets

        costs = np.array(self.costs)
        obstacles = self.ax.transData.transform(self.obstacles) / pixels
        low, high = self.ax.bbox.get_points() / pixels
        for cost, place, half, anchor in zip(costs, places, halves, anchors, strict=True):
            others = anchors[(anchors != anchor).any(axis=1)]
            cost += COST_OF_AMBIGUITY * (overlaps(place, half, others, 5).any(axis=1) & ~HAS_LINE)
            covered = overlaps(place, half, obstacles, 1.5)
            cost += COST_OF_COVERING * covered[:, self.shares == 0].sum(axis=1).clip(max=3)
            cost += COST_OF_HIDING_GROUP * (covered @ self.shares)
            cost[((place - half < low) | (place + half > high)).any(axis=1)] = FORBIDDEN

        leaders = []
        for i, choice in enumerate(choose_places(places, halves, costs)):
            self.texts[i].set_visible(choice >= 0)
            self.texts[i].set_position(tuple(offsets[i, choice]))
            if HAS_LINE[choice]:
                leaders.append([anchors[i], anchors[i] + DIRECTIONS[choice] * DISTANCES[choice]])
        lines = LineCollection(list(np.array(leaders) * pixels), colors="0.5", linewidths=0.5)
        lines.set(figure=self.ax.figure, transform=IdentityTransform())
        lines.draw(renderer)


def overlaps(
    centers: NDArray, half: NDArray, others: NDArray, other_halves: NDArray | float
) -> NDArray:
    """Which boxes of one size, given by their centres and half sides, meet which others."""
    x, y = np.transpose(half + other_halves)
    return (abs(centers[:, :1] - others[:, 0]) < x) & (abs(centers[:, 1:] - others[:, 1]) < y)


def choose_places(places: NDArray, halves: NDArray, costs: NDArray) -> NDArray:
    """For each name its cheapest free place, or -1. Further rounds use room that has come free."""
    names = np.arange(len(places))
    choices = np.full(len(places), -1)
    for _ in range(3):
        for i in names:
            others = names[(choices >= 0) & (names != i)]
            taken = overlaps(places[i], halves[i], places[others, choices[others]], halves[others])
            cost = costs[i] + FORBIDDEN * taken.any(axis=1)
            choices[i] = cost.argmin() if cost.min() < FORBIDDEN / 2 else -1
    return choices
