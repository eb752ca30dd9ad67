"""What a row means."""

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from support import make_spec
from tfp_joint.data import prepare_cohort

NAN = np.nan


def table(*rows, columns=("id", "time", "end", "age", "y")):
    """The rows given, and a subject that keeps the design from being degenerate."""
    other = [("z", 0, 9, 31, 1.5), ("z", 1, 9, 37, 2.5), ("z", 2.5, 9, 32, 0.5)]
    return pd.DataFrame([*rows, *other], columns=columns)


def of(cohort, values, subject="a"):
    return np.asarray(values)[cohort.ids[cohort.subject] == subject].tolist()


def gaps(frame, **data):
    cohort = prepare_cohort(make_spec(data=data), frame)
    return of(cohort, cohort.gap), of(cohort, cohort.completed)


def test_gaps_run_from_each_visit_and_the_last_is_censored():
    assert gaps(table(("a", 3, 4, 13, 3), ("a", 0, 4, 10, 1), ("a", 1, 4, 11, 2))) == ([1, 2, 1], [True, True, False])


def test_an_empty_outcome_is_still_a_visit():
    frame = table(("a", 0, 4, 10, 1), ("a", 1, 4, 11, NAN), ("a", 1.5, 4, 13, 3))
    cohort = prepare_cohort(make_spec(["visit_count(2)"]), frame)
    assert of(cohort, cohort.gap) == [1, 0.5, 2.5]
    assert of(cohort, cohort.fixed.matrix[:, 0]) == [0, 1, 2]
    assert "1 row with no outcome" in cohort.notes[0]


def test_rows_at_one_time_are_one_visit_with_their_mean_covariates():
    cohort = prepare_cohort(make_spec(), table(("a", 0, 4, 10, 1), ("a", 0, 4, 12, 2), ("a", 3, 4, 13, 3)))
    assert of(cohort, cohort.gap) == [3, 0, 1]
    assert of(cohort, cohort.visits.matrix[:, 0]) == [11, 11, 13]
    assert sorted(of(cohort, cohort.outcome)) == [1, 2, 3]


def test_times_that_differ_by_floating_point_error_are_tied():
    assert gaps(table(("a", 0.3, 4, 10, 1), ("a", 0.1 + 0.2, 4, 10, 2)))[1] == [False, False]


def test_copies_are_counted_once_whatever_the_unused_columns_say():
    frame = table(("a", 0, 4, 10, 1), ("a", 0, 4, 10, 1), ("a", 1, 4, 10, NAN), ("a", 1, 4, 10, -NAN))
    cohort = prepare_cohort(make_spec(), frame.assign(note=range(len(frame))))
    assert of(cohort, cohort.time) == [0, 1]
    assert "2 rows that copied another" in cohort.notes[0]


@pytest.mark.parametrize("end", [3, 3 + 1e-7, 3 - 1e-7])
def test_a_last_visit_at_the_end_has_no_censored_gap(end):
    assert gaps(table(("a", 0, end, 10, 1), ("a", 3, end, 13, 3))) == ([3, 0], [True, False])


@pytest.mark.parametrize(("end", "last"), [("last_visit", 0), (12, 9), ("I(end + 1)", 2), ("minimum(end, 3.5)", 0.5)])
def test_the_ways_to_say_when_follow_up_ends(end, last):
    assert gaps(table(("a", 0, 4, 10, 1), ("a", 3, 4, 13, 3)), follow_up_end=end)[0] == [3, last]


def test_subjects_with_one_visit_or_no_outcome_stay():
    cohort = prepare_cohort(make_spec(), table(("a", 0, 4, 10, 1), ("b", 0, 2, 11, NAN)))
    assert (of(cohort, cohort.gap), of(cohort, cohort.gap, "b")) == ([4], [2])


def test_min_gap_makes_a_stay_one_visit_and_keeps_its_measurements():
    frame = table(*[("a", time, 4, 10, time) for time in (0, 1, 1.125, 1.25, 1.5)])
    assert gaps(frame, min_gap=0.25) == ([1, 0.5, 0, 0, 2.5], [True, True, False, False, False])


@pytest.mark.parametrize(
    ("rows", "data", "message"),
    [
        (
            [("a", 0, 4, 10, 1), ("a", 5, 4, 10, 1)],
            {},
            r"before the visit in 1 row: row 1 of the frame \(for subject 'a'\)",
        ),
        ([("a", 0, 4, NAN, 1), ("a", 1, 4, NAN, 1)], {}, "'age' is empty in 2 rows: rows 0, 1 of"),
        ([("a", 0, 4, NAN, 1), ("a", 1, 4, 3, 1)], {"missing": "carry_forward"}, "no earlier value"),
        ([("a", NAN, 4, 10, 1)], {}, "time 'time' is empty"),
        ([(None, 0, 4, 10, 1)], {}, "id 'id' is empty in row 0"),
        ([("a", 0, NAN, 10, 1)], {}, "end of follow-up, 'end', is empty"),
        ([("a", 0, 4, 10, 1), ("a", 1, 5, 10, 1)], {}, "changes within a subject"),
        ([("a", 0, 4, 10, np.inf)], {}, "'y' is infinite"),
        ([("a", 0, 4, 10, 1)], {"time": "end"}, "never changes within any subject"),
        ([("a", 0, 4, 10, 1), ("A", 1, 4, 10, 1)], {}, "differ only in letter case"),
    ],
)
def test_unusable_rows_are_named(rows, data, message):
    with pytest.raises(tj.DataError, match=message):
        prepare_cohort(make_spec(data=data), table(*rows))


def test_missing_covariates_are_carried_forward_or_their_subjects_dropped():
    frame = table(("a", 0, 4, 10, 1), ("a", 1, 4, NAN, NAN), ("a", 2, 4, 12, 3))
    filled = prepare_cohort(make_spec(w=["y"], data={"missing": "carry_forward"}), frame)
    assert of(filled, filled.fixed.matrix[:, 0]) == [10, 10, 12]
    assert of(filled, filled.visits.matrix[:, 0]) == [1, 1, 3]
    assert of(filled, filled.measured) == [True, False, True]
    dropped = prepare_cohort(make_spec(data={"missing": "drop_subject"}), frame)
    assert list(dropped.ids) == ["z"]
    assert dropped.notes == ("1 subject (3 rows): dropped for an empty age: a.",)


def test_terms_that_use_the_outcome_stay_out_of_the_association():
    frame = table(*[("a", time, 9, 10 + time**2, 5 + np.sin(3 * time)) for time in range(8)])
    spec = make_spec(
        w=["age", "log(y)", "lag(y, first=0)", "time"], association={"type": "hazard_ratio", "exclude": ["time"]}
    )
    assert prepare_cohort(spec, frame).in_association[0].tolist() == [True, False, False, False]
    with pytest.raises(tj.SpecError, match="cannot predict itself"):
        prepare_cohort(make_spec(["I(y > 2)"], outcome="log(y)"), frame)


FILTERED = table(("a", 0, 4, 10, 1), ("a", 1, 4, 99, 2), ("a", 2.5, 4, 12, 3), ("a", 3, 4, 99, 4))


def test_where_does_not_join_the_gaps_around_a_visit_that_it_leaves_out():
    assert gaps(FILTERED, where="age < 50") == ([1, 0.5], [True, True])
    assert gaps(FILTERED, where="age < 50", follow_up_end=2.75) == ([1, 0.25], [True, False])
    assert "2 rows: left out by `where: age < 50`" in tj.check(make_spec(data={"where": "age < 50"}), FILTERED)


@pytest.mark.parametrize(
    ("frame", "data"),
    [(FILTERED, {"excluded_visits": "none"}), (FILTERED.assign(y=FILTERED["y"].mask(FILTERED["age"] > 50)), {})],
)
def test_gaps_joined_across_rows_that_were_no_visits_are_announced(frame, data):
    assert gaps(frame, where="age < 50", **data) == ([2.5, 1.5], [True, False])
    assert "Warning: 2 gaps joined" in tj.check(make_spec(data={"where": "age < 50", **data}), frame)
