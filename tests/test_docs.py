"""The docs' examples are real."""

import re

import pytest

import tfp_joint as tj
from support import PAPER, ROOT, run_cli
from tfp_joint.spec import parse_spec
from tfp_joint.spec.schema import Data, Sampler
from tfp_joint.spec.terms import FUNCTIONS

REGISTRY = ROOT / "specs" / "registry"


def first_spec(page, folder):
    return parse_spec(re.search(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1], page, folder)


def test_the_specs_shown_are_the_shipped_ones():
    assert first_spec("README.md", PAPER) == tj.load_spec(PAPER / "GP_JM.yaml")
    assert first_spec("docs/registry-data.md", REGISTRY) == tj.load_spec(REGISTRY / "model.yaml")
    assert first_spec("docs/spec.md", ROOT).visits is not None


def test_every_key_and_function_is_documented():
    page = (ROOT / "docs" / "spec.md").read_text()
    assert [name for name in (*Data.model_fields, *Sampler.model_fields, *FUNCTIONS) if f"`{name}" not in page] == []


def test_the_registry_example_is_understood(tmp_path):
    assert "100 subjects" in tj.check(tj.write_starter_spec(REGISTRY / "encounters.csv", tmp_path / "model.yaml"))
    text = tj.check(REGISTRY / "model.yaml")
    assert "Intercept + Visit date + Sex[T.Female] + Pseudomonas" in text
    assert "Warning" not in text


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--set", "visits="]])
def test_the_registry_example_converges(options, tmp_path):
    assert run_cli("fit", REGISTRY / "model.yaml", *options, cwd=tmp_path).returncode == 0
