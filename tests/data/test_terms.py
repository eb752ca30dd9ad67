"""Terms: what they compute, and that they can do nothing else."""

import builtins

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfp_joint as tj
from support import make_spec, small_frame
from tfp_joint.data import prepare_cohort

FRAME = small_frame().assign(centre=lambda frame: frame["id"].str[1:].astype(int) % 3 + 1)


def design(terms, frame=FRAME, **data):
    """The outcome's design, in the frame's order."""
    cohort = prepare_cohort(make_spec(terms, None, data=data), frame)
    index = pd.MultiIndex.from_arrays([cohort.ids[cohort.subject], cohort.time])
    return pd.DataFrame(cohort.fixed.matrix, index, cohort.fixed.labels).sort_index().reset_index(drop=True)


@pytest.mark.parametrize(
    "term",
    ["age*sex", "age:sex", "(age + time):sex", "sex*age:time", "log(age) + I(time ** 2 / 3)", "C(centre)",
     "C(centre)*sex", "bs(age, df=4)", "bs(age, knots=[12, 15], degree=2):sex",
     "poly(age, 2)", "center(age)", "scale(age):sex"],
)  # fmt: skip
def test_designs_and_their_names_are_formulaics(term):
    ours, theirs = design([term]), formulaic.model_matrix(term, FRAME).iloc[:, 1:]
    assert list(ours.columns) == list(theirs.columns)
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ('I(sex == "MALE")', FRAME["sex"] == "male"),
        ("I(sex != “male”)", FRAME["sex"] != "male"),
        ('I(id in ["P01", "P04"])', FRAME["id"].isin(["P01", "P04"])),
        ("I(centre not in [1, 3])", FRAME["centre"] == 2),
        ("I(10 < age <= 15 or not time > 0)", FRAME["age"].between(10, 15, "right") | (FRAME["time"] == 0)),
        ("I((age > 12) & (centre == 1))", (FRAME["age"] > 12) & (FRAME["centre"] == 1)),
        ("I(-age^2 + 1e-3)", -(FRAME["age"] ** 2) + 1e-3),
        ("np.sqrt(maximum(age - 12, 0))", np.sqrt(np.maximum(FRAME["age"] - 12, 0))),
        ("cr(age, df=3)", formulaic.model_matrix("0 + cr(age, df=3, constraints='center')", FRAME).iloc[:, 0]),
    ],
)
def test_expressions(term, expected):
    np.testing.assert_allclose(design([term]).iloc[:, 0], expected.astype(float), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "inside"),
    [
        ("Age (years)", "`Age (years)`"),
        ("age.years", "age.years"),
        ("âge", "ÂGE"),
        ("class", "class"),
        ("a:b", "`a:b`"),
        ("log", "log"),
    ],
)
def test_any_column_name_works_alone_and_in_a_term(name, inside):
    found = design([name, f"log({inside}):sex"], FRAME.rename(columns={"age": name}))
    np.testing.assert_array_equal(found, design(["age", "log(age):sex"]))
    assert found.columns[0] == name


@pytest.mark.parametrize(
    ("term", "data", "label"),
    [
        ("sex", {}, "sex[T.male]"),
        ("sex", {"reference": {"Sex": "Male"}}, "sex[T.female]"),
        ('C(sex, reference="male")', {}, "C(sex)[T.female]"),
        ("C(sex, contr.treatment(base='male'))", {}, "C(sex)[T.female]"),
        ("C(centre)", {"reference": {"centre": 1.0}}, "C(centre)[T.2]"),
        ("C(centre, reference=2)", {}, "C(centre)[T.1]"),
    ],
)
def test_the_reference_level_can_be_set(term, data, label):
    assert design([term], **data).columns[0] == label


def test_a_comparison_with_an_empty_cell_is_empty_not_false():
    frame = FRAME.assign(age=FRAME["age"].mask(FRAME.index == 3))
    with pytest.raises(tj.DataError, match="is empty in 1 row"):
        design(["I(age > 12)"], frame)
    assert design(["fill(age, 0)", "is_missing(age)"], frame).iloc[3].tolist() == [0, 1]


def test_history_terms_equal_their_definitions():
    found = design(["visit_count(0.75)", "lag(y)", "ever(lag(y, first=0) > 74)", "previous_gap()"])
    by_subject = FRAME.groupby("id")
    hundredths = (FRAME["time"] * 100).round()
    counts = [
        ((hundredths < t) & (hundredths >= t - 75) & (FRAME["id"] == s)).sum()
        for s, t in zip(FRAME["id"], hundredths, strict=True)
    ]
    lagged = by_subject["y"].shift().fillna(0)
    expected = [
        counts,
        lagged,
        (lagged > 74).groupby(FRAME["id"]).cummax(),
        by_subject["time"].diff().fillna(0),
        FRAME["time"] == 0,
    ]
    np.testing.assert_allclose(found, np.array(expected, float).T, atol=1e-12)
    assert found.columns[-1] == "is_missing(lag(y))"


def test_the_window_includes_its_start_despite_rounding():
    frame = pd.DataFrame({"id": "a", "time": np.arange(12) * 0.1, "end": 2, "y": np.sin(np.arange(12))})
    assert design(["visit_count(0.3)"], frame).iloc[:, 0].tolist() == [0, 1, 2] + [3] * 9


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.floats(0.8, 2))
def test_history_terms_never_look_forward(seed, cut):
    frame = small_frame(30, seed).assign(
        dose=lambda f: np.random.default_rng(seed).choice([0, 0, 1, 2, np.nan], len(f))
    )
    frame.loc[frame["time"] == 0, "dose"] = 0
    terms = ["visit_count(1)", "lag(y)", "lag(dose, first=1)", "ever(dose > 1)", "previous_gap(first=3)", "dose"]
    past = (frame["time"] <= cut).to_numpy()
    np.testing.assert_array_equal(
        design(terms, frame, missing="carry_forward").loc[past, terms],
        design(terms, frame[past], missing="carry_forward")[terms],
    )


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["agee", "log(sexx)"], "2 problems"),
        (["lg(age)"], "Did you mean 'log'"),
        (["age - 8"], r"inside I\(\)"),
        (["age^2"], r"inside I\(\)"),
        (["0"], "intercept is implied"),
        (["log(sex)"], "holds text"),
        (["log(time)"], "infinite or undefined in 12 rows"),
        (["sqrt(time - 1)"], "infinite or undefined"),
        (['I(sex == "mail")'], "Did you mean 'male'"),
        (["I(age > 1 & time < 3)"], "join comparisons"),
        (["visit_count()"], "arguments of visit_count"),
        (["visit_count(-1)"], "above zero"),
        (["lag(age, -1, 3)"], "arguments of lag"),
        (["bs(age, df=1)"], "cannot be built"),
        (["log(bs(age))"], "only be a factor"),
        (["I(age * 0)"], "is constant"),
        (["age", "time", "I(age - 2 * time)"], "collinear with 'age', 'time'"),
        (["sex", 'I(sex == "female")'], r"collinear with 'sex\[T.male\]'"),
        (["bs(age, df=1e9)"], "limits are"),
        (["*".join(["age"] * 40)], "limit"),
        (["I(" + "-" * 900 + "age)"], "limit|valid term"),
    ],
)
def test_wrong_terms_are_explained(terms, message):
    with pytest.raises(tj.JointModelError, match=message):
        design(terms)


CODE = [
    "__import__('os').mkdir('made')", "open('made', 'w')", "I(open('made', 'w'))", "eval('1')", "np.save('made', age)",
    "age.to_csv('made')", "I(age.__class__)", "I((lambda: 1)())", "I([x for x in age])", "I(age[0])", "I((x := 1))",
    "{open('made', 'w')}", "`age`.to_csv('made')", "I(f'{open(1)}')", "bs(age, df=open('made', 'w'))", "I(age)(1)",
    "C(sex, contr.treatment(open('made', 'w')))", "bs(age, **age)", "bs(age, knots=['1); open(1'])",
    "I(age); open('made', 'w')",
    "ｏｐｅｎ('made', 'w')", "I(*age)", "Q('age')", "I(_0_)", "I(age if age else age)", "I(age @ age)",
]  # fmt: skip


@pytest.mark.parametrize("code", CODE)
@pytest.mark.parametrize("key", ["x", "w", "outcome", "where", "time", "follow_up_end", "time_origin"])
def test_no_term_runs_code(code, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {key: [code]} if key in "xw" else {key: code} if key == "outcome" else {"data": {key: code}}
    with pytest.raises(tj.SpecError):
        tj.check(make_spec(**options), FRAME)
    assert not list(tmp_path.iterdir())


def test_none_of_the_users_text_reaches_eval(monkeypatch):
    evaluated, real = [], builtins.compile

    def spy(source, name, mode, flags=0, *rest, **options):
        code = real(source, name, mode, flags, *rest, **options)
        evaluated.append(repr((getattr(code, "co_names", ()), getattr(code, "co_consts", ()))))
        return code

    design(["bs(age, df=4)"])
    monkeypatch.setattr(builtins, "compile", spy)
    frame = FRAME.rename(columns={"age": "secret()"}).replace({"male": "secret')"})
    design(["bs(`secret()`, df=4):sex"], frame)
    assert any("'bs'" in x for x in evaluated)
    assert not any("secret" in x for x in evaluated)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "age",
                "sex",
                "y",
                "I(",
                "C(",
                "lag(",
                "bs(",
                "fill(",
                "ever(",
                ")",
                ")",
                "(",
                ",",
                ":",
                "*",
                "-",
                "==",
                " in ",
                " not ",
                "1",
                "'male'",
                "[",
                "]",
                "df=",
                "x=",
                "`",
            ]
        ),
        min_size=1,
        max_size=7,
    )
)
def test_any_text_is_a_design_or_a_clear_error(tokens):
    try:
        found = design(["".join(tokens)])
    except tj.JointModelError as error:
        assert "covariate" in str(error)
    else:
        assert np.isfinite(found.to_numpy()).all()


def test_carrying_forward_leaves_fill_and_is_missing_alone():
    frame = small_frame().assign(dose=lambda f: f["age"].where(f.index % 3 != 1))
    spec = make_spec(["fill(dose, 0)", "is_missing(dose)"], None)
    carried = prepare_cohort(spec.with_data(missing="carry_forward"), frame)
    np.testing.assert_array_equal(carried.fixed.matrix, prepare_cohort(spec, frame).fixed.matrix)


def test_a_category_has_one_reference_level():
    with pytest.raises(tj.SpecError, match="different reference"):
        tj.check(make_spec(['C(sex, reference="male")'], ['C(sex, reference="female")']), small_frame())


def test_a_wrong_subject_and_wrong_terms_are_reported_together():
    with pytest.raises(tj.SpecError, match=r"(?s)3 problems.*no column 'ids'.*whole number.*'agee'"):
        tj.check(make_spec(["poly(age, 2.5)"], ["agee"], data={"subject": "ids"}), small_frame())
