"""Running a study, and going on with one that was cut short."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from tfp_joint.errors import JointModelError, StorageError
from tfp_joint.progress import Progress
from tfp_joint.results.tables import write_file
from tfp_joint.study import tasks
from tfp_joint.study.plan import Plan, load_plan
from tfp_joint.study.tables import Study, tabulate
from tfp_joint.workers import in_workers, on_cluster

Run = Callable[[Callable[..., Any], Sequence[Any]], Iterator[tuple[int, Any]]]


def run_study(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    replicates: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Study:
    """Simulate, fit and tabulate. Called again, it does only what `out` does not hold yet.

    Args:
        study: A study file.
        out: A folder for the tables and the page, and for each cohort and fit as it ends.
        replicates: In place of the file's number.
        workers: How many local processes; by default one for each core. With 0, this process does the work.
        scheduler: The address of a Dask scheduler, to use in place of local processes.
        progress: As for `fit`.
    """
    if workers is not None and workers < 0:
        raise JointModelError("The number of workers cannot be negative.")
    plan, out = load_plan(Path(study), replicates), Path(out)
    _claim(out, plan)
    importable = all(x.importable for x in (*plan.scenarios.values(), *plan.models.values()))
    run: Run = (
        partial(on_cluster, address=scheduler)
        if scheduler
        else partial(in_workers, workers=workers if importable else 0)
    )
    scenarios, cohorts = list(plan.scenarios), list(product(plan.scenarios, range(1, plan.replicates + 1)))

    def file(scenario: str, replicate: int, suffix: str) -> Path:
        return out / "work" / f"{scenarios.index(scenario)}_{replicate}{suffix}"

    def do(function: Callable[..., Any], jobs: dict[Path, tuple[Any, ...]]) -> None:
        paths = list(jobs)
        for index, result in run(function, list(jobs.values())) if jobs else ():
            write_file(result.to_parquet() if isinstance(result, pd.DataFrame) else json.dumps(result), paths[index])
            shown.advance(1)

    truths = {name: file(name, 0, ".json") for name in scenarios}
    results = {(*x, model): file(*x, f"_{i}.json") for x in cohorts for i, model in enumerate(plan.models)}
    with Progress(progress) as shown:
        new = {
            path: (plan.scenarios[x[0]], plan.seed_of(*x))
            for x in cohorts
            if not (path := file(*x, ".parquet")).exists()
        }
        unknown = {path: (plan.scenarios[name],) for name, path in truths.items() if not path.exists()}
        shown.stage("Simulating", len(new) + len(unknown))
        do(tasks.truths, unknown)
        do(tasks.simulate, new)
        left = [key for key, path in results.items() if not path.exists()]
        shown.stage(f"Fitting {len(left):,} of {len(results):,}", len(left))
        # XLA frees no program, so each model has its own workers. They compile it for a few shapes of cohort.
        for model, spec in plan.models.items():
            own = [key[:2] for key in left if key[2] == model]
            do(
                tasks.fit,
                {results[*x, model]: (spec, pd.read_parquet(file(*x, ".parquet")), plan.seed_of(*x)) for x in own},
            )
    found = tabulate(*({key: json.loads(path.read_text()) for key, path in x.items()} for x in (truths, results)))
    found.save(out)
    return found


def _claim(out: Path, plan: Plan) -> None:
    """Make sure that the folder is new, or holds this very study."""
    mark = out / "work" / "fingerprint"
    if mark.is_file():
        if mark.read_text() != plan.fingerprint:
            raise StorageError(
                f"The study or its spec has changed since {out} was begun. Undo that, or choose a new folder."
            )
    elif out.exists() and (not out.is_dir() or any(x.is_file() and ".draft" not in str(x) for x in out.rglob("*"))):
        raise StorageError(f"{out} exists and is not a study, so it is left alone. Choose a new folder.")
    else:
        write_file(plan.fingerprint, mark)
