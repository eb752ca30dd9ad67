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
from tfp_joint_cli.process import tune_for_tensorflow

BAD_INPUT, DIAGNOSTICS_FAILED = 2, 3

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML spec.")]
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
    _: Plugins = None,
) -> None:
    """Fit a model, print its summary and save it."""
    from tfp_joint.results.storage import check_destination

    loaded, out = tj.load_spec(spec, overrides or ()), out or Path(f"{spec.stem}_fit")
    check_destination(out, force=force)
    result = tj.fit(loaded, data, device=device.value, progress=True)
    try:
        result.save(out, force=force)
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
def summary(folder: Annotated[Path, typer.Argument(metavar="FIT", help="A saved fit.")], _: Plugins = None) -> None:
    """Print the estimates and diagnostics of a saved fit."""
    print(tj.load_fit(folder))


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
