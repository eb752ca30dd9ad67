"""`tfp-joint init` and `tfp-joint schema`."""

import json

import jsonschema
import pandas as pd
import pytest
import yaml

import tfp_joint as tj
from support import PAPER, SAVED_V1, run_cli, small_frame


def test_init_writes_a_spec_that_checks_and_never_overwrites(tmp_path):
    names = {"id": "Patient ID", "time": "Visit date", "end": "last: contact", "y": "FEV1 (% pred, #1)", "sex": "no"}
    frame = small_frame()
    dates = {
        name: pd.Timestamp("2020-01-13") + pd.to_timedelta((frame[name] * 300).round(), "D") for name in ("time", "end")
    }
    frame.assign(**dates).rename(columns=names).to_csv(
        tmp_path / "my visits.csv", sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    assert run_cli("init", "my visits.csv", cwd=tmp_path, tensorflow=False).returncode == 0
    spec = tj.load_spec(tmp_path / "model.yaml")
    guessed = spec.data.subject, spec.data.time, spec.data.follow_up_end, spec.longitudinal.outcome
    assert guessed == tuple(names[name] for name in ("id", "time", "end", "y"))
    assert "12 subjects" in tj.check(spec)
    assert "no: a category of 2 levels, fixed for a subject" in (tmp_path / "model.yaml").read_text()

    (tmp_path / "model.yaml").write_text("mine")
    assert run_cli("init", "my visits.csv", cwd=tmp_path, tensorflow=False).returncode == 2
    assert (tmp_path / "model.yaml").read_text() == "mine"


def test_without_an_end_of_follow_up_the_starter_is_outcome_only(tmp_path):
    small_frame().drop(columns="end").to_parquet(tmp_path / "visits.parquet")
    spec = tj.load_spec(tj.write_starter_spec(tmp_path / "visits.parquet", tmp_path / "other.yaml"))
    assert "Visits: not modelled" in tj.check(spec)


def test_init_copies_the_examples(tmp_path):
    assert run_cli("init", cwd=tmp_path, tensorflow=False).returncode == 0
    assert tj.check(tmp_path / "specs" / "paper" / "GP_JM.yaml") == tj.check(PAPER / "GP_JM.yaml")
    with pytest.raises(tj.StorageError, match="exists"):
        tj.copy_examples(tmp_path / "specs")


def test_the_schema_accepts_real_specs_and_rejects_slips():
    schema = json.loads(run_cli("schema", tensorflow=False).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in [*PAPER.glob("[!s]*.yaml"), PAPER / "simulation.yaml", SAVED_V1 / "spec.yaml"]:
        validator.validate(yaml.safe_load(path.read_text()))
    spec = yaml.safe_load((PAPER / "GP_JM.yaml").read_text())
    prior = {"distribution": "Normal", "loc": 0, "scale": 5}
    assert validator.is_valid(spec | {"association": "none", "priors": {"association": prior}})
    assert validator.is_valid(spec | {"association": {"type": "hazard_ratio", "exclude": ["age"]}})
    for slip in (
        {"visits": {"hazard": "wiebull"}},
        {"sampler": {"draw": 3}},
        {"priors": {"association": prior | {"sd": 1}}},
    ):
        assert not validator.is_valid(spec | slip)


def test_init_takes_a_worksheet_and_prefers_the_finer_id(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name in ("2023", "2024"):
            frame = small_frame().rename(columns={"id": "patient_id"})
            frame.set_axis(pd.Index(frame["sex"], name="site_id")).to_excel(book, sheet_name=name, merge_cells=False)
    spec = tj.load_spec(tj.write_starter_spec(tmp_path / "book.xlsx", tmp_path / "model.yaml", "2024"))
    assert (spec.data.subject, spec.data.sheet) == ("patient_id", "2024")
