import numpy as np
import pytest

from tfp_joint.results.diagnostics import Diagnostics
from tfp_joint.results.summary import summarise
from tfp_joint.results.tables import format_table

GOOD = np.random.default_rng(0).normal(size=(4, 1000))


def diagnose(draws=None, divergences=0, deep_trees=0, error=1e-6):
    return Diagnostics(summarise(draws or {"a": GOOD}, {}), 4000, divergences, deep_trees, error)


@pytest.mark.parametrize("scale", [1, 1e-100, 1e200])
def test_good_draws_pass_in_any_units(scale):
    found = diagnose({"a": GOOD * scale})
    assert found.passed
    assert found.table.loc["a", "sd"] == pytest.approx(GOOD.std(ddof=1) * scale)
    assert found.table.loc["a", "ess_bulk"] == pytest.approx(diagnose().table.loc["a", "ess_bulk"])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"draws": {"a": GOOD, "b": GOOD + np.arange(4)[:, None]}}, "(R-hat above 1.01) on b."),
        ({"draws": {"a": np.repeat(GOOD[:, :50], 20, 1)}}, "Too few effective draws"),
        ({"draws": {"a": np.ones((4, 1000))}}, "R-hat"),
        ({"draws": {"a": np.linspace(0, 1, 1000)[None]}}, "R-hat"),
        ({"divergences": 1}, "sampler.target_accept"),
        ({"deep_trees": 100}, "sampler.max_tree_depth"),
        ({"error": 0.5}, "sampler.quadrature"),
        ({"error": np.nan}, "sampler.quadrature"),
    ],
)
def test_each_failure_says_what_to_try(arguments, advice):
    found = diagnose(**arguments)
    assert not found.passed
    assert "FAILED" in str(found)
    assert advice in str(found)


def test_an_association_that_overflows_is_judged_at_the_mean():
    with np.errstate(over="ignore"):
        found = diagnose({"association": np.exp(1000 + 500 * GOOD), "association_at_mean": GOOD})
    assert found.passed
    assert "inf" in format_table(found.table.reset_index())
