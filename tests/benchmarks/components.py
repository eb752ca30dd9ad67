"""Each built-in component against the paper's model, on small and large data.

    python tests/benchmarks/components.py

Small: a whole default fit to `liver.csv`, compilation included. Large: one gradient on `nafld_hdl.csv`, which is
what nearly all of a large fit's time goes to.
"""

import os
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tfp_joint as tj
from support import SHARED, VARIANTS, make_spec, with_variant
from tfp_joint.inference.nuts import chunk_program
from tfp_joint.inference.target import Target, gradient_program, trace_gradient, value_program
from tfp_joint.workers import tune_for_tensorflow


def measure(variant):
    from tfp_joint.model.compiler import log_posterior

    process, data = {"process": "exponential"}, SHARED / "data"
    small = make_spec(["time", "treatment"], ["treatment"], process, {"path": data / "liver.csv"}, "prothrombin")
    keys = {"path": data / "nafld_hdl.csv", "time": "days", "follow_up_end": "futime"}
    large = make_spec(["days", "age", "male"], ["age", "male"], process, keys, "hdl")
    for program in (chunk_program, gradient_program, trace_gradient, value_program):
        program.cache_clear()
    started = time.perf_counter()
    passed = tj.fit(with_variant(small, variant, "treatment")).diagnostics.passed
    seconds = time.perf_counter() - started
    model = tj.compile_model(with_variant(large, variant, "male"))
    target, z = Target(log_posterior, model.inputs, model.dimension, "CPU:0"), np.zeros(model.dimension)
    return seconds, passed, 1000 * min(timeit.repeat(lambda: target.value_and_gradient(z), number=1, repeat=20))


if __name__ == "__main__":
    os.environ["TFP_JOINT_CACHE"] = "off"
    tune_for_tensorflow()
    measure("hazard exponential")  # so that no row pays for the imports
    table = pd.DataFrame([measure(x) for x in VARIANTS], list(VARIANTS), ["fit_s", "converged", "gradient_ms"])
    ratios = table[["fit_s", "gradient_ms"]] / table.loc["hazard weibull", ["fit_s", "gradient_ms"]].astype(float)
    print(table.join(ratios.add_suffix("_ratio")).round(2).to_string())
