"""Terminal times and events, and combinations that cannot work."""

import numpy as np
import pytest
from pydantic import ValidationError

import tfp_joint as tj
from support import make_spec, small_frame
from tfp_joint.data import prepare_cohort

DEATH = {"time": "end", "event": "died"}


def mortal():
    frame = small_frame()
    return frame.assign(died=frame["id"].isin(["P01", "P02", "P05"]) * 1)


def ending(frame, **changes):
    cohort = prepare_cohort(make_spec(terminal=DEATH | changes), frame)
    return np.array(cohort.ending)[:, np.argsort(cohort.ids)]


def test_an_event_may_be_in_every_row_in_the_last_alone_or_a_label():
    frame = mortal()
    expected = [np.zeros(12), *frame.groupby("id")[["end", "died"]].first().T.to_numpy()]
    np.testing.assert_array_equal(ending(frame), expected)
    last = ~frame.duplicated("id", keep="last")
    np.testing.assert_array_equal(ending(frame.assign(died=frame["died"] * last)), expected)
    labelled = frame.assign(status=frame["died"].map({0: "alive", 1: "dead"}))
    np.testing.assert_array_equal(ending(labelled, event='I(status == "dead")'), expected)


def test_entry_is_at_the_first_visit_unless_it_is_given():
    frame = mortal().assign(time=lambda x: x["time"] + 2, end=lambda x: x["end"] + 2, joined=1)
    assert (ending(frame)[0] == 2).all()
    assert (ending(frame, entry="joined")[0] == 1).all()


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"died": lambda x: x["died"] + 1}, {}, "is not 0 or 1"),
        ({"died": 0}, {}, "no subject has the event"),
        ({"died": lambda x: x["died"].where(x["id"] != "P03")}, {}, "is empty.*P03"),
        ({"died": lambda x: (x["time"] == 0) * 1}, {}, "goes back from 1 to 0"),
        ({"death": 0.05}, {"time": "death"}, "is before the visit"),
        ({"joined": 99}, {"entry": "joined"}, "is before entry"),
        ({}, {"covariates": ["weight"]}, "weight"),
    ],
)
def test_a_fault_in_the_data_is_named(change, keys, message):
    with pytest.raises(tj.JointModelError, match=message):
        tj.check(make_spec(terminal=DEATH | keys), mortal().assign(**change))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"w": None, "terminal": DEATH | {"association": "frailty"}}, "needs a `visits` submodel"),
        ({"terminal": [DEATH, DEATH]}, "a name of its own"),
        ({"terminal": [DEATH | {"name": "a"}, DEATH | {"name": "b", "time": "x"}]}, "share one `time`"),
        ({"residual": "none"}, "Add a `random_effects.process`"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_its_reason(keys, message):
    with pytest.raises(ValidationError, match=message):
        make_spec(**keys)
