"""A self-contained page, from sections of text, tables and charts. It has no scripts, and loads nothing."""

from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd

from tfp_joint.errors import StorageError
from tfp_joint.report.charts import Chart
from tfp_joint.results.tables import as_cells, write_file


class Item(NamedTuple):
    """One thing on a page."""

    kind: str  # caution, list, code, table or image
    content: object
    title: str = ""
    caption: str = ""


def table(frame: pd.DataFrame, title: str = "", caption: str = "") -> Item:
    """A table, without its index."""
    return Item("table", (as_cells(frame), [pd.api.types.is_numeric_dtype(x) for x in frame.dtypes]), title, caption)


def image(chart: Chart) -> Item:
    """A chart."""
    return Item("image", chart.data_url(), chart.title, chart.caption)


def write_page(
    title: str, sections: Mapping[str, Sequence[Item]], path: Path, edit: Callable[[str], str] = str
) -> Path:
    """Every piece of text goes through `edit`, and is then escaped."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise StorageError(f"{path} is not the name of a page. End it in .html.")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, finalize=lambda x: x if str(x).startswith("data:image") else edit(str(x))
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return write_file(template.render(title=title, sections=sections), path)
