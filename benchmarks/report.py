"""Turn the results of a race into the manual's table and chart."""

import argparse
import textwrap
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from . import results
from .rows import OURS, ROWS, Row

DOC = Path(__file__).parents[1] / "doc"
HEADER = "Job", "Fastest peer", "Its s", "Our s", "Ratio", "Goal", "Quality", "Its MB", "Our MB"
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#555555"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,g}"


def cells(row: Row, entries: dict[str, dict]) -> list[str]:
    verdict = results.judge(row, entries)
    if verdict is None:
        return [row.job, "", "", "", "no result", f"{row.goal:g}", "", "", ""]
    both = entries[verdict.peer], entries[OURS]
    if not verdict.good_enough:
        quality = f"**{figure(100 * verdict.shortfall)}% {row.missed}**"
    else:
        quality = "better" if verdict.shortfall < -row.tolerance else "level"
    return [
        row.job,
        verdict.peer,
        *(figure(entry["seconds"]) for entry in both),
        figure(verdict.ratio),
        f"{row.goal:g}" if verdict.fast_enough else f"**{row.goal:g} (short)**",
        quality,
        *(f"{entry['megabytes']:,.0f}" for entry in both),
    ]


def ratio_alone(row: Row, entries: dict[str, dict]) -> str:
    verdict = results.judge(row, entries)
    return "" if verdict is None else figure(verdict.ratio)


def table(race: dict, avx2: dict | None = None) -> str:
    lines = [".. list-table::", "   :header-rows: 1", ""]
    body = [list(HEADER), *(cells(row, race["rows"].get(key, {})) for key, row in ROWS.items())]
    if avx2:
        ratios = (ratio_alone(row, avx2["rows"].get(key, {})) for key, row in ROWS.items())
        for line, cell in zip(body, ["On AVX2", *ratios], strict=True):
            line.insert(HEADER.index("Goal"), cell)
    for line in body:
        lines += [f"   {' ' if i else '*'} - {cell}".rstrip() for i, cell in enumerate(line)]

    machine = race["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    setting = (
        f"Measured on {machine['cores']} cores of {machine['cpu']} "
        f"(BLAS: {', '.join(machine['blas'])}), with Python {machine['python']}, {versions}."
    )
    failures = [
        f"- {ROWS[key].job}: {name}, ``{entry['failure']}``"
        for key, entries in race["rows"].items()
        for name, entry in entries.items()
        if "failure" in entry
    ]
    lines += ["", textwrap.fill(setting, 100, break_on_hyphens=False)]
    if failures:
        lines += ["", "These entrants gave no result:", "", *failures]
    return "\n".join(lines) + "\n"


def chart(race: dict) -> Figure:
    """One bar a row, from level with the fastest peer to our ratio, with a tick at the goal."""
    fig = Figure(figsize=(8.5, 1.2 + 0.26 * len(ROWS)), layout="constrained")
    ax = fig.subplots()
    legend: dict[str, Any] = {}
    for y, (key, row) in enumerate(ROWS.items()):
        (legend["Goal"],) = ax.plot(row.goal, y, "|", color="black", markersize=13, mew=2)
        verdict = results.judge(row, race["rows"].get(key, {}))
        label, end = "no result", row.goal
        if verdict:
            met = verdict.fast_enough and verdict.good_enough
            kind, colour = ("Goal met", BLUE) if met else ("Short of the goal", ORANGE)
            legend[kind] = ax.barh(y, verdict.ratio - 1, 0.6, left=1, color=colour)
            label = (
                f"{figure(verdict.ratio)}{'' if verdict.good_enough else ', not the same result'}"
            )
            end = max(verdict.ratio, row.goal)
        ax.annotate(label, (end, y), (6, 0), textcoords="offset points", va="center", color=GREY)

    ax.axvline(1, color=GREY, linewidth=1)
    ax.set_xscale("log")
    ax.use_sticky_edges = False
    ax.margins(x=0.1)
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(ROWS)), [row.job for row in ROWS.values()])
    ax.set(ylim=(len(ROWS) - 0.3, -0.7), xlabel="Times faster than the fastest peer (log scale)")
    ax.set_axisbelow(True)
    ax.grid(axis="x", color="0.9")
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "top", "right"]].set_visible(False)
    fig.legend(legend.values(), legend, loc="outside upper right", ncols=3, frameon=False)
    return fig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that `race --json` wrote")
    parser.add_argument("--avx2", type=Path, help="that of `race --avx2`, for one more column")
    parser.add_argument("--table", type=Path, default=DOC / "speed_table.rst")
    parser.add_argument("--chart", type=Path, default=DOC / "_static" / "speed.svg")
    args = parser.parse_args()
    race = results.read(args.results)
    args.table.write_text(table(race, args.avx2 and results.read(args.avx2)))
    args.chart.parent.mkdir(exist_ok=True)
    with rc_context({"svg.hashsalt": "speed"}):  # The same results then give the same file.
        chart(race).savefig(args.chart, dpi=130, metadata={"Date": None})


if __name__ == "__main__":
    main()
