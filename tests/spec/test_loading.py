"""YAML specs, and the messages for wrong ones."""

import codecs

import pytest

import tfp_joint as tj
from support import PAPER
from tfp_joint import limits
from tfp_joint.spec import dump_spec

SPEC = """\
data:
  path: visits.csv
  subject: id
  time: age
  follow_up_end: last_age
longitudinal:
  outcome: fev1
  covariates: [age, sex, "age:sex"]
  random_effects:
    slopes: [age]
    process: exponential
visits:
  covariates: [age, sex]
priors:
  longitudinal[age]: {distribution: StudentT, df: 4, loc: -1, scale: 1}
sampler: {chains: 4, seed: 1}
"""


@pytest.fixture
def load(tmp_path):
    def load(text=SPEC, *overrides):
        (tmp_path / "model.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tj.load_spec(tmp_path / "model.yaml", overrides)

    return load


def test_defaults_are_filled_and_paths_are_relative_to_the_spec(load, tmp_path):
    spec = load()
    assert spec.data.path == tmp_path / "visits.csv"
    assert (spec.visits.hazard.name, spec.association[0].name) == ("weibull", "hazard_ratio")
    assert load(SPEC + "association: none").association == ()


@pytest.mark.parametrize("extra", ["", "association: none", "association: {type: hazard_ratio, exclude: [sex]}"])
def test_a_dumped_spec_loads_as_itself(load, extra):
    spec = load(SPEC + extra, "data.where=sex == 'no'", "data.time_origin=2010-01-31", "data.reference.sex=1e3")
    assert load(dump_spec(spec)) == spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  outcome:", "  outcom:", "line 7, longitudinal.outcom: unknown key. Did you mean 'outcome'?"),
        (
            "process: exponential",
            "process: exponentail",
            "line 11, longitudinal.random_effects.process: unknown process",
        ),
        ("visits:\n", "visits:\n  hazard: {type: weibull, typ: 3}\n", "line 13, visits.hazard.typ: unknown key"),
        ("sampler:", "association: {type: hazard_ratio, exlude: [a]}\nsampler:", "Did you mean 'exclude'?"),
        ("visits:\n", "visits:\n  hazard: os.system\n", "unknown hazard 'os.system'"),
        ("  time: age\n", "  time: age\n  time: day\n", "line 5: duplicate key 'time', first on line 4."),
        ("  follow_up_end: last_age\n", "", "line 1, data.follow_up_end: a visit model must know when follow-up ends"),
        ("  time: age\n", "", "line 1, data.time: this key is required."),
        ("  time: age\n", "  time:\n", "line 4, data.time: has no value."),
        ("  time: age\n", "  time: age\n  missing: drop\n", "'drop' is not an option"),
        (
            "visits:\n  covariates: [age, sex]",
            "association: hazard_ratio",
            "line 12, association: an association needs",
        ),
        ("StudentT", "Student", "Did you mean 'StudentT'?"),
        ("df: 4, ", "", "StudentT needs df."),
        ("scale: 1", "sd: 1", "StudentT has no argument 'sd'"),
        ("scale: 1", "scale: -1", "scale must be above zero"),
        ("scale: 1", "scale: .nan", "line 15, priors.longitudinal[age].scale: should be a valid number"),
        ("chains: 4", "chains: four", "line 16, sampler.chains: should be a valid integer, not 'four'."),
        ("chains: 4", "draws: 1000000000", "less than or equal to 100000"),
        ('"age:sex"', "age: sex", "no space after the colon"),
        ("  subject", "\tsubject", "Indent with spaces, not tabs."),
        ("sampler:", "---\nsampler:", "one YAML document"),
    ],
)
def test_an_error_gives_the_place_and_the_remedy(load, old, new, message):
    with pytest.raises(tj.SpecError) as caught:
        load(SPEC.replace(old, new))
    assert message in str(caught.value)
    assert "model.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_all_problems_are_reported_at_once(load):
    broken = (
        SPEC.replace("slopes", "slops")
        .replace("seed: 1", "seed: x, seed: 2")
        .replace("  follow_up_end: last_age\n", "")
    )
    with pytest.raises(tj.SpecError, match="4 problems"):
        load(broken)


def test_yamls_surprises_do_the_right_thing(load):
    text = (
        SPEC.replace("subject: id", "subject: no")
        .replace("scale: 1", "scale: 1e-3")
        .replace("seed: 1", "seed: 010, draws: 1e3")
    )
    spec = load(text.replace('[age, sex, "age:sex"]', "[on, 007, 1:30, age:sex, bs(age, df=4, degree=2), off]"))
    assert spec.data.subject == "no"
    assert spec.longitudinal.covariates == ("on", "007", "1:30", "age:sex", "bs(age, df=4, degree=2)", "off")
    assert spec.priors["longitudinal[age]"].arguments["scale"] == 0.001
    assert (spec.sampler.seed, spec.sampler.draws) == (10, 1000)
    assert load(SPEC.replace("slopes: [age]", "intercept: no")).longitudinal.random_effects.intercept is False
    assert load(SPEC.replace("  covariates: [age, sex]\n", "")).visits.covariates == ()


@pytest.mark.parametrize(
    "variant",
    [
        codecs.BOM_UTF8 + SPEC.replace("\n", "\r\n").encode(),
        SPEC.encode("utf-16"),
        SPEC.replace(" ", "\u00a0"),
        "---\n" + SPEC + "...\n",
        SPEC.replace("slopes: [age]", "slopes: age"),
        SPEC.replace("time: age", "time: &t age").replace("slopes: [age]", "slopes: [*t]"),
        SPEC.replace("chains: 4, seed: 1", "<<: {chains: 4, seed: 9}, seed: 1"),
    ],
)
def test_ordinary_variants_give_the_same_spec(load, variant):
    assert load(variant) == load()


def test_overrides_reach_any_key(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    spec = load(
        SPEC,
        "data.path=other.csv",
        "data.where=age >= 6",
        "priors.longitudinal[age].df=7",
        "priors.longitudinal[bs(fev1.pct, df=4)[1]]={distribution: Normal, loc: 0, scale: 2}",
        "longitudinal.random_effects.process=",
        "visits.covariates=[sex]",
        "association.exclude=[sex]",
    )
    assert (spec.data.path, spec.data.where) == (tmp_path / "elsewhere" / "other.csv", "age >= 6")
    assert [prior.arguments for prior in spec.priors.values()] == [
        {"df": 7, "loc": -1, "scale": 1},
        {"loc": 0, "scale": 2},
    ]
    assert spec.longitudinal.random_effects.process is None
    assert spec.association[0].exclude == spec.visits.covariates == ("sex",)
    with pytest.raises(tj.SpecError, match=r"--set, sampler\.sead: unknown key"):
        load(SPEC, "sampler.sead=1")
    with pytest.raises(tj.SpecError, match="KEY=VALUE"):
        load(SPEC, "sampler.seed" * 20)


@pytest.mark.parametrize("tag", ["!!python/object/apply:os.mkdir [{}]", "!!python/name:os.mkdir", "!include {}"])
def test_tags_are_refused_and_run_nothing(load, tmp_path, tag):
    with pytest.raises(tj.SpecError, match="tags"):
        load(SPEC.replace("fev1", tag.format(tmp_path / "made")))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60)),
        "data: " + "[" * 100_000,
        "#" * (limits.SPEC_BYTES + 1),
    ],
    ids=["aliases", "nesting", "size"],
)
def test_a_spec_past_a_limit_is_refused(load, text):
    with pytest.raises(tj.SpecError, match="limit"):
        load(text)


@pytest.mark.parametrize("text", ["", "just words", "a: &a [*a]", b"data: \xe9\xff"])
def test_what_is_no_spec_is_refused(load, text):
    with pytest.raises(tj.SpecError):
        load(text)


def test_overrides_take_text_as_typed_and_remove_only_real_keys():
    path = PAPER / "GP_JM.yaml"
    data = tj.load_spec(path, ["data.date_format=%d/%m/%Y", "data.decimal=,", "data.where=`age` > 6"]).data
    assert (data.date_format, data.decimal, data.where) == ("%d/%m/%Y", ",", "`age` > 6")
    assert tj.load_spec(path, ["visits="]) == tj.load_spec(PAPER / "GP_null.yaml", ["data.follow_up_end=end"])
    assert tj.load_spec(PAPER / "GP_null.yaml", ["visits.covariates=", "sampler.seed="]).visits is None
    with pytest.raises(tj.SpecError, match="Did you mean 'seed'"):
        tj.load_spec(path, ["sampler.sead="])


@pytest.mark.parametrize(("text", "joint"), [("", True), ("{}", True), ("null", False), ("~", False)])
def test_null_visits_mean_none(text, joint, tmp_path):
    (tmp_path / "spec.yaml").write_text(
        f"data: {{subject: id, time: t, follow_up_end: e}}\nlongitudinal: {{outcome: y}}\nvisits: {text}"
    )
    assert (tj.load_spec(tmp_path / "spec.yaml").visits is not None) == joint
