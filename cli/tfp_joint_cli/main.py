"""The commands: parse, call the public API, print."""

import json
import os
import signal
import sys
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import tfp_joint as tj
from tfp_joint.errors import printable
from tfp_joint.workers import tune_for_tensorflow

BAD_INPUT, DIAGNOSTICS_FAILED = 2, 3

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML spec.")]
SavedFit = Annotated[Path, typer.Argument(metavar="FIT", help="A saved fit.")]
DataFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A visit table to use in place of data.path.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the spec, as in sampler.seed=2. Repeatable."),
]


def _load_plugins(files: list[Path] | None) -> list[Path] | None:
    for file in files or ():
        tj.load_plugin(file)
    return files


Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", callback=_load_plugins, help="Run a script that registers components."),
]


class Device(StrEnum):
    """Where to sample."""

    cpu = "cpu"
    gpu = "gpu"


class Backend(StrEnum):
    """What TFP runs on."""

    tensorflow = "tensorflow"
    jax = "jax"


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tfp-joint {version('tfp-joint')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian joint models of a longitudinal outcome and its visit times.

    Exit status: 0 done; 2 bad spec, data or usage; 3 saved, but the diagnostics failed.
    """


@app.command()
def fit(
    spec: SpecFile,
    data: DataFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to save the fit. By default, model_fit for model.yaml.")
    ] = None,
    overrides: Overrides = None,
    device: Annotated[Device, typer.Option(help="Where to sample.")] = Device.cpu,
    force: Annotated[bool, typer.Option("--force", help="Replace a fit that is already in DIR.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a fit that was cut short, or extend the one in DIR.")
    ] = False,
    backend: Annotated[Backend | None, typer.Option(help="What TFP runs on. By default, TensorFlow.")] = None,
    _: Plugins = None,
) -> None:
    """Fit a model, print its summary and save it."""
    from tfp_joint.results.storage import check_destination

    loaded, out = tj.load_spec(spec, overrides or ()), out or Path(f"{spec.stem}_fit")
    check_destination(out, force=force or resume)
    checkpoint = out.resolve().with_name(f"{out.resolve().name}.checkpoint")
    # With --force, what was cut short was to replace the fit that is there.
    earlier = tj.load_fit(out) if resume and not force and (out / "fit.nc").exists() else resume
    where = {"device": device.value, "backend": backend and backend.value}
    result = tj.fit(loaded, data, **where, progress=True, checkpoint=checkpoint, resume=earlier)  # type: ignore[arg-type]
    try:
        result.save(out, force=force or isinstance(earlier, tj.Fit))
        checkpoint.unlink(missing_ok=True)
        print(printable(f"Saved to {out}"), file=sys.stderr)
    finally:
        print(result)
    if not result.diagnostics.passed:
        raise typer.Exit(DIAGNOSTICS_FAILED)


@app.command()
def check(spec: SpecFile, data: DataFile = None, overrides: Overrides = None, _: Plugins = None) -> None:
    """Validate a spec and its data. Show the data as understood, the model and its priors."""
    print(tj.check(tj.load_spec(spec, overrides or ()), data))


@app.command()
def summary(folder: SavedFit, _: Plugins = None) -> None:
    """Print the estimates and diagnostics of a saved fit."""
    print(tj.load_fit(folder))


@app.command()
def compare(
    models: Annotated[list[Path], typer.Argument(metavar="FIT_OR_SPEC...", help="Saved fits, or specs to fit.")],
    grid: Annotated[bool, typer.Option("--grid", help="Turn one spec into the paper's nine models.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables, the page and the new fits.")] = Path(
        "comparison"
    ),
    data: DataFile = None,
    overrides: Overrides = None,
    window: Annotated[
        float | None, typer.Option(help="Of the grid's visit counts, in units of time. By default a year.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a comparison that is already in DIR.")] = False,
    gee: Annotated[bool, typer.Option(help="Cross-check the total effects by inverse-intensity-weighted GEE.")] = True,
    _: Plugins = None,
) -> None:
    """Show criteria and estimates side by side."""
    if grid and len(models) > 1:
        raise typer.BadParameter("--grid takes one spec.")
    result = tj.compare(
        tj.paper_grid(tj.load_spec(models[0], overrides or ()), data, window=window) if grid else models,
        data,
        overrides=() if grid else overrides or (),
        out=out,
        force=force,
        gee=gee,
        progress=True,
    )
    print(printable(f"Saved to {out}"), file=sys.stderr)
    print(result)
    if not result["converged"].all():
        raise typer.Exit(DIAGNOSTICS_FAILED)


@app.command()
def effects(
    folder: SavedFit,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The covariate that groups the trajectories.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the tables here, as CSV.")] = None,
    subjects: Annotated[
        bool, typer.Option("--subjects", help="Write each subject's effects and trajectory too.")
    ] = False,
    _: Plugins = None,
) -> None:
    """Print direct, indirect and total effects, population trajectories and rates of change."""
    fit = tj.load_fit(folder)
    print(result := fit.effects(by))
    if not fit.diagnostics.passed:
        print(f"\n{fit.diagnostics}")
    if out:
        result.save(out)
    if subjects:
        fit.save_subjects(out or (folder if folder.is_dir() else folder.parent))


@app.command()
def report(
    folder: SavedFit,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default report.html, in the fit's folder.")
    ] = None,
    figures: Annotated[bool, typer.Option("--figures", help="Also write each figure as PNG, PDF and CSV.")] = False,
    identify: Annotated[bool, typer.Option("--identify", help="Show subject ids, calendar dates and paths.")] = False,
    _: Plugins = None,
) -> None:
    """Write one self-contained HTML page of findings, figures and checks."""
    page = out or (folder if folder.is_dir() else folder.parent) / "report.html"
    print(printable(f"Wrote {tj.load_fit(folder).report(page, figures=figures, identify=identify)}"))


@app.command()
def predict(
    folder: SavedFit,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Histories. By default, the fitted subjects'.")
    ] = None,
    horizon: Annotated[float | None, typer.Option(metavar="H", help="How far ahead, in the units of time.")] = None,
    at: Annotated[Path | None, typer.Option(metavar="FILE", help="The rows to predict, in place of a horizon.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV file. By default, standard output.")] = None,
    now: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time, a date or last_visit. By default, the end of follow-up.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="Add the probability of being below this.")] = None,
    decline: Annotated[
        float | None, typer.Option(metavar="RATE", help="Add the probability of falling faster than this.")
    ] = None,
    original_scale: Annotated[bool, typer.Option("--original-scale", help="Undo the outcome's transform.")] = False,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a figure for each subject here.")] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE.")] = False,
    _: Plugins = None,
) -> None:
    """Forecast trajectories, measurements, the next visit and survival, for known or new subjects."""
    from tfp_joint.prediction.forecast import files_of
    from tfp_joint.results.tables import as_csv, check_csv

    for file in files_of(out) if out else ():
        check_csv(file, force=force, inputs=[data, at])
    result = tj.load_fit(folder).predict(
        data,
        horizon,
        at=at,
        now=now,
        threshold=threshold,
        decline=decline,
        original_scale=original_scale,
        overrides=overrides or (),
    )
    if out:
        print(printable("Wrote {} and {}".format(*result.save(out))), result.remarks(), sep="\n")
    else:
        print(result.remarks(), file=sys.stderr)
        print(printable(as_csv(result)), end="")
    if plots:
        result.save_figures(plots)


@app.command()
def validate(
    folders: Annotated[list[Path], typer.Argument(metavar="FIT...", help="Saved fits.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help="Subjects that were held out of the fits.")],
    landmark: Annotated[float, typer.Option(metavar="TIME", help="When to forecast from.")],
    horizon: Annotated[
        list[float] | None, typer.Option(metavar="H", help="How far ahead to score. Repeat it to set the bands.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the scores as CSV.")] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE.")] = False,
    _: Plugins = None,
) -> None:
    """Score forecasts for held-out subjects: error, coverage and proper scores, by horizon."""
    import pandas as pd

    from tfp_joint.results.tables import check_csv, write_csv

    if out:
        check_csv(out, force=force, inputs=[data])
    results = {str(x): tj.load_fit(x).validate(data, landmark, horizon, overrides=overrides or ()) for x in folders}
    print("\n\n".join(f"{printable(name)}:\n{result}" for name, result in results.items()))
    if out:
        write_csv(pd.concat(results, names=["model", None]).reset_index(0), out)


@app.command()
def simulate(
    source: Annotated[Path, typer.Argument(metavar="SPEC", help="A spec with a `simulation` section, or a saved fit.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same table.")] = 1,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A CSV file.")] = Path("simulated.csv"),
    subjects: Annotated[int | None, typer.Option(help="How many, if not as many as the spec or fit has.")] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE.")] = False,
    _: Plugins = None,
) -> None:
    """Simulate a visit table from stated parameter values, or from those of a fit."""
    table = tj.simulate(
        tj.load_spec(source, overrides) if overrides else source, seed, subjects=subjects, out=out, force=force
    )
    print(printable(f"Wrote {len(table):,} visits to {out}"))


@app.command()
def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY", help="A YAML study.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, study_results for study.yaml.")] = None,
    replicates: Annotated[int | None, typer.Option(help="In place of the file's number.")] = None,
    workers: Annotated[int | None, typer.Option(help="Local processes. By default, one for each core.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to send the work to.")
    ] = None,
    _: Plugins = None,
) -> None:
    """Run scenarios × replicates × models. The same command goes on with a study that was cut short."""
    out = out or Path(f"{file.stem}_results")
    print(result := tj.run_study(file, out, replicates=replicates, workers=workers, scheduler=scheduler, progress=True))
    print(printable(f"Saved to {out}"), file=sys.stderr)
    if not result.complete:
        raise typer.Exit(DIAGNOSTICS_FAILED)


@app.command()
def init(
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="A visit table.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="By default model.yaml; or, for the examples, the folder specs.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The worksheet of DATA.")] = None,
) -> None:
    """Write a commented starter spec for DATA or, without it, copy the shipped examples. Nothing is overwritten."""
    if data is None:
        folder = tj.copy_examples(out or "specs")
        print(printable(f"Copied the examples to {folder}. Try: tfp-joint fit {folder / 'paper' / 'GP_JM.yaml'}"))
    else:
        spec = tj.write_starter_spec(data, out or "model.yaml", sheet)
        print(printable(f"Wrote {spec}. Correct its guesses, then run: tfp-joint check {spec}"))


@app.command()
def components(_: Plugins = None) -> None:
    """List the hazards, associations and processes that a spec can name, with their options."""
    print(tj.describe_components())


@app.command()
def schema(_: Plugins = None) -> None:
    """Print the JSON Schema of a spec, for completion in editors."""
    print(json.dumps(tj.spec_schema(), indent=2))


def run() -> None:
    """The entry point."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft is cleared away, as on Ctrl-C
    tune_for_tensorflow()  # before any plug-in can import it
    status: object = 0
    try:
        app(prog_name="tfp-joint")
    except tj.JointModelError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        status = BAD_INPUT
    except SystemExit as ending:
        status = ending.code
    sys.stdout.flush()
    sys.stderr.flush()
    # Every file is closed by now. Unloading TensorFlow takes seconds, and would wait for interrupted chains.
    os._exit(status if isinstance(status, int) else 1)
