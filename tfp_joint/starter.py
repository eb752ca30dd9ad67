"""Something to start from: the shipped examples, or a spec guessed from a table's columns."""

import os
import re
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from tfp_joint.data.cells import Cells
from tfp_joint.data.column import Column
from tfp_joint.data.reading import Sheet, read_sheet
from tfp_joint.errors import DataError, StorageError, listing, printable
from tfp_joint.spec import Data

# Patterns of names, the likeliest first.
_SUBJECT = (r"(^|[\W_]|pat|subj|subject|patient|person)id($|[\W_])", "subject|patient|person|participant")
_TIME = ("time|date", "day|week|month|year", r"(^|[\W_])age", "visit")
_END = r"end|last|follow|censor|exit|futime|years"

_TEMPLATE = """\
# A starter spec. Lines marked "guess" come from the columns' names and contents: correct them,
# then run `tfp-joint check` on this file.
#
# The columns:
{columns}
data:
  path: {path}{worksheet}
  subject: {subject}  # guess
  time: {time}  # guess; numbers or dates
{end}
  # subjects: patients.csv  # a second table, with one row a subject
  # time_origin: birth_date  # with dates, this makes age the time scale
  # where: age >= 6  # which rows to use
  # missing: error  # for empty covariates: error, carry_forward or drop_subject
longitudinal:
  outcome: {outcome}  # guess; a column, or a term such as log(x)
  covariates: [{time}]  # add columns, or terms such as "a:b" and "bs(x, df=4)"
  random_effects:
    intercept: true
    # slopes: [{time}]
    process: exponential  # a Gaussian process over time; remove for none
{visits}
# terminal: {{time: last_contact, event: died}}  # if death or dropout may depend on the outcome
"""
_JOINT = """\
visits:  # remove this and `association` for a model of the outcome alone
  covariates: []
  hazard: weibull
association: hazard_ratio"""
_OUTCOME_ONLY = """\
# For the joint model, give `follow_up_end` above and uncomment these:
# visits:
#   covariates: []
#   hazard: weibull
# association: hazard_ratio"""


def copy_examples(folder: str | os.PathLike[str] = "specs") -> Path:
    """Copy the shipped specs and their data to a new folder."""
    shipped = next(iter(import_module("tfp_joint_specs").__path__))
    try:
        return Path(shutil.copytree(shipped, Path(folder), ignore=shutil.ignore_patterns("__pycache__")))
    except OSError as error:
        raise StorageError(f"Cannot create {folder}: {error.strerror}. Choose another with --out.") from None


def write_starter_spec(
    data: str | os.PathLike[str], path: str | os.PathLike[str] = "model.yaml", sheet: str | None = None
) -> Path:
    """Write a commented spec for the visit table `data`, or for one `sheet` of a workbook, to a new file."""
    data, path = Path(data), Path(path)
    near = data.resolve().is_relative_to(folder := path.resolve().parent)
    text = _starter(
        read_sheet(data, None, worksheet=sheet), data.resolve().relative_to(folder) if near else data.resolve(), sheet
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise StorageError(f"Cannot create {path}: {error.strerror}. Choose another name with --out.") from None
    return path


def _starter(sheet: Sheet, path: Path, worksheet: str | None) -> str:
    names = list(sheet.cells.columns[~sheet.cells.columns.duplicated(keep=False)])
    names = [name for name in names if sheet.cells[name].head(100).map(pd.api.types.is_scalar).astype(bool).all()]
    if len(names) < 3:
        raise DataError(f"{sheet.name} needs columns for the subject, time and outcome, and has: {listing(names)}.")
    repeating = [name for name in names if sheet.cells[name].astype("str").duplicated().any()] or names
    subject = _best(
        sorted(repeating, key=lambda name: -sheet.cells[name].astype("str").nunique()), _SUBJECT, repeating[0]
    )
    cells, everything = Cells(sheet, Data(subject=subject, time=subject), names), np.arange(len(sheet.cells))
    ids, notes, columns = pd.factorize(sheet.cells[subject])[0], {subject: "subject ids"}, {}
    for name in names:
        if name != subject:
            try:
                columns[name] = cells.column(name, everything)
            except DataError as error:
                notes[name] = str(error)

    varying = [name for name, x in columns.items() if pd.Series(x.values).groupby(ids).nunique().max() > 1]
    notes |= {name: _describe(column, name in varying) for name, column in columns.items()}
    ordered = [name for name in columns if columns[name].kind != "label"]
    times = [name for name in ordered if name in varying and not np.isnan(columns[name].values).any()]
    unread = [name for name in names if name != subject and name not in columns]
    time = _best([*times, *unread] or [name for name in names if name != subject], _TIME)
    others = [name for name in names if name not in (subject, time)]
    measures = [name for name in others if name in varying and columns[name].kind == "number"] or others
    outcome = max(
        measures, key=lambda name: (not re.search("|".join(_TIME), name.lower()), sheet.cells[name].nunique() > 10)
    )
    ends = [
        name
        for name in ordered
        if name not in varying and re.search(_END, name.lower()) and time in columns
        if columns[name].kind == columns[time].kind and (columns[name].values >= columns[time].values).all()
    ]
    end = f"  follow_up_end: {_quoted(ends[0])}  # guess;" if ends else "  # follow_up_end: last_contact  #"
    return _TEMPLATE.format(
        columns="\n".join(printable(f"#   {name}: {notes[name]}") for name in names),
        end=f"{end} when follow-up ends: a column, one number or date, or last_visit",
        worksheet=f"\n  sheet: {_quoted(worksheet)}" if worksheet else "",
        visits=_JOINT if ends else _OUTCOME_ONLY,
        **{
            key: _quoted(x)
            for key, x in {"path": path.as_posix(), "subject": subject, "time": time, "outcome": outcome}.items()
        },
    )


def _best(names: list[str], patterns: tuple[str, ...], default: str | None = None) -> str:
    """The name that matches the earliest pattern; or else the `default`, or the first."""
    return next((x for pattern in patterns for x in names if re.search(pattern, x.lower())), default or names[0])


def _describe(column: Column, varies: bool) -> str:
    kind = f"a category of {len(column.levels):,} levels" if column.kind == "label" else f"{column.kind}s"
    empty = np.isnan(column.values).sum()
    return f"{kind}, {'changing within' if varies else 'fixed for'} a subject" + f", {empty:,} empty" * bool(empty)


def _quoted(text: str) -> str:
    """As YAML, safe inside a [list]."""
    return yaml.safe_dump([text], default_flow_style=True, allow_unicode=True, width=10**6).strip()[1:-1]
