"""A figure together with the table that it draws, and the ways of drawing."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tfp_joint.errors import printable
from tfp_joint.results.tables import write_csv, write_file

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555", "#999933")
GREY = "#9aa0a6"
_STYLE: Any = {
    "text.parse_math": False,  # a label with dollar signs is still just text
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.titlesize": 10,
    "font.size": 9.5,
    "legend.frameon": False,
}

Draw = Callable[[Figure, pd.DataFrame], None]


@dataclass(frozen=True)
class Chart:
    """`draw` reads nothing but `table`, so the table is all the data behind the figure."""

    name: str
    title: str
    caption: str
    table: pd.DataFrame
    draw: Draw
    height: float = 3.6  # inches

    def figure(self) -> Figure:
        """A new Matplotlib figure."""
        with mpl.rc_context(_STYLE):
            figure = Figure((8.5, self.height), layout="tight")
            self.draw(figure, self.table)
        return figure

    def image(self, kind: str = "png", dpi: int = 120) -> bytes:
        """The figure as a file's content."""
        self.figure().savefig(content := io.BytesIO(), format=kind, dpi=dpi)
        return content.getvalue()

    def data_url(self) -> str:
        """For embedding in a page."""
        return f"data:image/png;base64,{base64.b64encode(self.image()).decode()}"

    def save(self, folder: Path) -> None:
        """Write the figure as PNG and PDF, and its table as CSV."""
        write_csv(self.table, folder / f"{self.name}.csv")
        for kind in ("png", "pdf"):
            write_file(self.image(kind, 300), folder / f"{self.name}.{kind}")


def short(text: object, most: int = 38) -> str:
    """A label that fits."""
    shown = printable(str(text))
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


def panels(figure: Figure, count: int, columns: int, **options: Any) -> list[Any]:
    """`count` axes, in rows of up to `columns`."""
    axes = figure.subplots(-(-count // columns), min(columns, count), squeeze=False, **options).ravel()
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])


def spaghetti(x: str, y: str) -> Draw:
    """A grey line for each `subject`, and a coloured one for each that is `highlighted`."""

    def draw(figure: Figure, table: pd.DataFrame) -> None:
        axes, others = figure.subplots(), table[~table["highlighted"]]
        lines = np.split(others[["time", "outcome"]].to_numpy(), np.flatnonzero(~others["subject"].duplicated())[1:])
        axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, alpha=0.35))
        for _, rows in table[table["highlighted"]].groupby("subject", sort=False):
            axes.plot(rows["time"], rows["outcome"], marker="o", markersize=2.5, linewidth=1.3)
        axes.set(xlabel=short(x), ylabel=short(y))

    return draw


def histogram(median: float, x: str) -> Draw:
    """Bars from `low` to `high`, with the median marked."""

    def draw(figure: Figure, table: pd.DataFrame) -> None:
        axes = figure.subplots()
        axes.bar(table["low"], table["count"], table["high"] - table["low"], align="edge", edgecolor="white")
        axes.axvline(median, color=COLOURS[1], linestyle="--", label=f"median {median:.3g}")
        axes.set(xlabel=x, ylabel="Gaps")
        axes.legend()

    return draw


def forest(columns: int = 2, *, share: bool = False) -> Draw:
    """An interval for each `label`, in a plot for each `panel`, with a line at any `null`. They may `share` axes."""

    def draw(figure: Figure, table: pd.DataFrame) -> None:
        groups = table.groupby("panel", sort=False)
        every = panels(figure, len(groups), columns, sharex=share, sharey=share)
        for axes, (title, rows) in zip(every, groups, strict=True):
            labels = pd.Index((table if share else rows)["label"].unique())
            places = labels.get_indexer(rows["label"])
            colours = [COLOURS[i] for i in rows.get("colour", 0 * places)]
            axes.hlines(places, rows["q2.5"], rows["q97.5"], colors=colours, linewidth=2)
            axes.scatter(rows["mean"], places, color=colours, s=22, zorder=3)
            if "null" in rows:
                axes.axvline(rows["null"].iloc[0], color=GREY, linewidth=1)
            axes.set_yticks(range(len(labels)), [short(x, 30) for x in labels])
            axes.set(title=short(title, 50), ylim=(len(labels) - 0.4, -0.6))
            axes.locator_params("x", nbins=5 if columns < 3 else 3)

    return draw


def bands(x: str, columns: int, y: str | None = None) -> Draw:
    """`mean` over `time` with its interval, for each `group`, in a plot for each `panel`; and any `outcome`."""

    def draw(figure: Figure, table: pd.DataFrame) -> None:
        groups = table.groupby("panel", sort=False)
        every = panels(figure, len(groups), columns, sharey=y is not None)
        for axes, (title, rows) in zip(every, groups, strict=True):
            series = rows.groupby("group", sort=False) if "group" in rows else [("", rows)]
            for i, (_, line) in enumerate(series):
                colour = COLOURS[i % len(COLOURS)]
                axes.plot(line["time"], line["mean"], color=colour)
                axes.fill_between(line["time"], line["q2.5"], line["q97.5"], color=colour, alpha=0.18, linewidth=0)
            if len(series) > 1 and axes is every[0]:
                axes.legend(axes.lines, [short(name) for name, _ in series])
            if "outcome" in rows:
                axes.scatter(rows["time"], rows["outcome"], color="black", s=7, zorder=3)
            axes.set(title=short(title, 50), xlabel=short(x) if axes in every[-columns:] else "")
        for axes in every[::columns] if y else ():
            axes.set_ylabel(short(y, 26))

    return draw


def forecast(title: str, x: str, y: str, now: float, threshold: float | None) -> Draw:
    """Each `outcome`, and the bands of a table of forecasts; and below them, the chance of a visit and of survival."""

    def draw(figure: Figure, table: pd.DataFrame) -> None:
        curve = table.dropna(subset="trajectory_mean")
        ahead = curve[curve["time"] >= now]
        chances = {
            key: label for key, label in (("p_visit", "has come again"), ("survival", "is event-free")) if key in table
        }
        axes, *below = figure.subplots(
            1 + bool(chances), sharex=True, squeeze=False, height_ratios=[3, 1][: 1 + bool(chances)]
        )[:, 0]
        for rows, prefix, alpha, label in (
            (ahead, "", 0.12, "a measurement"),
            (curve, "trajectory_", 0.3, "the trajectory"),
        ):
            band = rows["time"], rows[f"{prefix}q2.5"], rows[f"{prefix}q97.5"]
            axes.fill_between(*band, color=COLOURS[0], alpha=alpha, linewidth=0, label=f"95% for {label}")
        axes.plot(curve["time"], curve["trajectory_mean"], color=COLOURS[0])
        axes.scatter(table["time"], table["outcome"], color="black", s=10, zorder=3, label="measured")
        axes.axvline(now, color=GREY, linewidth=1)
        if threshold is not None:
            axes.axhline(threshold, color=COLOURS[1], linestyle="--", linewidth=1, label="threshold")
        axes.set(title=short(title, 60), ylabel=short(y))
        for lower in below:
            for (key, label), colour in zip(chances.items(), COLOURS[2:], strict=False):
                lower.plot(ahead["time"], ahead[key], color=colour, label=label)
            lower.set(ylim=(-0.03, 1.03), ylabel="Probability")
        for each in (axes, *below):
            each.legend(loc="upper left", bbox_to_anchor=(1, 1))
        [axes, *below][-1].set_xlabel(short(x))

    return draw


def envelope(x: str, y: str, reference: tuple[float, float] | None = None, *, log: bool = False) -> Draw:
    """The second column against the first, with a band from `low` to `high`, and perhaps a line of (level, slope)."""

    def draw(figure: Figure, table: pd.DataFrame) -> None:
        axes, across, up = figure.subplots(), table.iloc[:, 0], table.iloc[:, 1]
        if "low" in table:
            axes.fill_between(across, table["low"], table["high"], color=COLOURS[0], alpha=0.2, linewidth=0)
        axes.plot(across, up, color="black", marker="o", markersize=3, linewidth=1)
        if reference:
            axes.plot(across, reference[0] + reference[1] * across, color=COLOURS[1], linestyle="--", linewidth=1)
        if log:
            axes.set_xscale("log")
            axes.minorticks_off()
            ticks = sorted({float(f"{value:.2g}") for value in np.geomspace(across.min(), across.max(), 6)})
            axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
        axes.set(xlabel=short(x, 70), ylabel=short(y))

    return draw


def curves(figure: Figure, table: pd.DataFrame) -> None:
    """A small plot for each `parameter`, with a line over `x` for each further column."""
    groups = table.groupby("parameter", sort=False)
    figure.set_layout_engine("none")  # measuring so many axes would take longer than drawing them
    margin = 0.3 / figure.get_figheight()
    spacing = {"left": 0.03, "right": 0.98, "bottom": margin, "top": 1 - 2 * margin, "hspace": 0.85, "wspace": 0.15}
    for axes, (name, rows) in zip(panels(figure, len(groups), 4, gridspec_kw=spacing), groups, strict=True):
        lines = axes.plot(rows["x"], rows.iloc[:, 2:], linewidth=1.1)
        axes.set(yticks=[], ylim=(0, 1.3 * rows.iloc[:, 2:].max().max() or 1))
        axes.set_title(short(name, 28), fontsize=8.5, y=1)
        axes.spines["left"].set_visible(False)
        axes.locator_params("x", nbins=3)
        axes.tick_params(labelsize=8)
    figure.legend(lines[:8], table.columns[2:10], loc="upper right", ncols=8)
