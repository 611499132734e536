"""Write names beside their points so that none covers another."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from skunsup.plot._canvas import AS_TYPED, INK, NAME_SIZE

# Where a name may stand: a direction from its point, and a gap in points. The first are the best.
ANGLES = np.radians([90, 270, 0, 180, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
RINGS = [3.0, 9.0, 15.0, 23.0, 33.0]
AROUND = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
DIRECTIONS = np.vstack([np.tile(AROUND, (len(RINGS), 1)), [0, 0]])  # The last is on the point.
GAPS = np.append(np.repeat(RINGS, len(ANGLES)), 0)
HAS_LINE = np.greater(GAPS, RINGS[0])
COST_OF_COVERING = 20  # A point or a line, in points of gap.
COST_OF_DOUBT = 7  # Of standing as near to another point as to its own, with no line to tell.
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
        self.obstacles = np.empty((0, 2))
        self.set(in_layout=False, zorder=2.5)
        ax.add_artist(self)

    def write(self, name: str, point: NDArray, lean: Any = (0, 0), **style: Any) -> Annotation:
        """Add a name, by preference on the side of its point that `lean` points to.

        With `lean=None` it stands on the point itself.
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
        text.set_path_effects([withStroke(linewidth=2, foreground="white", alpha=0.8)])
        self.texts.append(text)
        costs = GAPS + np.arange(len(GAPS)) % len(ANGLES) / 8
        if lean is not None:
            costs -= 5 * DIRECTIONS @ lean / (np.hypot(*lean) or 1)
            costs[-1] = FORBIDDEN
        self.costs.append(costs)
        return text

    def avoid(self, points: NDArray) -> None:
        self.obstacles = np.vstack([self.obstacles, points])

    def draw(self, renderer: Any) -> None:
        if not self.texts:
            return
        pixels = renderer.points_to_pixels(1.0)
        for text in self.texts:
            text.set_visible(True)
        anchors = self.ax.transData.transform([text.xy for text in self.texts]) / pixels
        sizes = [text.get_window_extent(renderer).size for text in self.texts]
        halves = np.array(sizes) / pixels / 2 + [1, 0.3]
        # The edge of the name, and not its middle, keeps the gap.
        sides = DIRECTIONS / np.abs(DIRECTIONS).max(axis=1, keepdims=True).clip(min=0.5)
        offsets = DIRECTIONS * GAPS[:, None] + sides * halves[:, None]
        places = anchors[:, None] + offsets

        costs = np.array(self.costs)
        obstacles = self.ax.transData.transform(self.obstacles) / pixels
        low, high = self.ax.bbox.get_points() / pixels
        for cost, place, half, anchor in zip(costs, places, halves, anchors, strict=True):
            rivals = anchors[(anchors != anchor).any(axis=1)]
            cost += COST_OF_DOUBT * (overlaps(place, half, rivals, 5).any(axis=1) & ~HAS_LINE)
            cost += COST_OF_COVERING * overlaps(place, half, obstacles, 1.5).sum(axis=1).clip(max=3)
            cost[((place - half < low) | (place + half > high)).any(axis=1)] = FORBIDDEN

        leaders = []
        for i, choice in enumerate(choose_places(places, halves, costs)):
            self.texts[i].set_visible(choice >= 0)
            self.texts[i].set_position(tuple(offsets[i, choice]))
            if HAS_LINE[choice]:
                leaders.append([anchors[i], anchors[i] + DIRECTIONS[choice] * GAPS[choice]])
        lines = LineCollection(list(np.array(leaders) * pixels), colors="0.5", linewidths=0.5)
        lines.set(figure=self.ax.figure, transform=IdentityTransform())
        lines.draw(renderer)


def overlaps(centers: NDArray, half: NDArray, others: NDArray, other_halves: Any) -> NDArray:
    """Which boxes of one size, given by their centres and half sides, meet which others."""
    return (np.abs(centers[:, None] - others) < half + other_halves).all(axis=2)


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
