"""Dates as times."""

import numpy as np
import pandas as pd
import pytest

import tfp_joint as tj
from support import assert_same_cohort, make_spec, small_frame
from tfp_joint.data import prepare_cohort

DAYS = small_frame().assign(time=lambda f: (f["time"] * 300).round(), end=lambda f: (f["end"] * 300).round())
FIRST = pd.Timestamp("2011-03-04") + pd.to_timedelta(DAYS["id"].str[1:].astype(int) * 41, "D")
DATED = DAYS.assign(
    time=FIRST + pd.to_timedelta(DAYS["time"], "D"),
    end=FIRST + pd.to_timedelta(DAYS["end"], "D"),
    born=FIRST - pd.Timedelta(days=20_000),
)


def cohort_of(frame, x=("time",), **data):
    return prepare_cohort(make_spec(x, data=data), frame)


def in_units(days, shift=0, x=("time",), **data):
    return cohort_of(DAYS.assign(time=(DAYS["time"] + shift) / days, end=(DAYS["end"] + shift) / days), x, **data)


def written(form, frame=DATED):
    return frame.assign(**{name: frame[name].dt.strftime(form) for name in ("time", "end", "born")})


def same(found, expected):
    assert_same_cohort(found, expected, exact=False, labels=False)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%-m/%-d/%Y", "%d-%b-%Y", "%d%b%Y",
     "%d %B %Y", "%b %d, %Y", "%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00:00Z", "%d/%m/%Y 00:00", "%m/%d/%Y 12:00:00 AM"],
)  # fmt: skip
def test_written_dates_become_years_since_the_first_visit(form):
    same(cohort_of(written(form)), in_units(365.25))


def test_sas_dates_in_capitals():
    same(cohort_of(written("%d%b%Y").assign(time=lambda f: f["time"].str.upper())), in_units(365.25))


@pytest.mark.parametrize(
    "frame",
    [
        DATED,
        DATED.assign(time=DATED["time"].dt.date),
        DATED.assign(time=DATED["time"].dt.tz_localize("Europe/Paris")),
        DATED.assign(end=DATED["end"] - FIRST),
    ],
    ids=["timestamps", "dates", "time zone", "duration"],
)
def test_typed_dates(frame):
    same(cohort_of(frame, time_unit="weeks"), in_units(7))


@pytest.mark.parametrize("name", ["visits.xlsx", "visits.dta", "visits.parquet"])
def test_dates_in_files(name, tmp_path):
    getattr(DATED.rename(columns=str.title), {"xlsx": "to_excel", "dta": "to_stata"}.get(name[7:], "to_parquet"))(
        tmp_path / name
    )
    same(cohort_of(None, path=tmp_path / name), in_units(365.25))


def test_age_as_the_time_scale():
    terms = ["I(time - 50)", "log(time)"]
    expected = in_units(365.25, 20_000, terms, where="time >= 55", follow_up_end="I(end + 1)")
    same(
        cohort_of(written("%d/%m/%Y"), terms, time_origin="born", where="time >= 55", follow_up_end="I(end + 1)"),
        expected,
    )


def test_one_date_as_origin_end_or_filter():
    found = cohort_of(
        DATED, time_origin="2011-01-01", follow_up_end="2021-01-01", where="time >= 2012-01-01", time_unit="days"
    )
    assert found.time.min() == (DATED["time"][DATED["time"] >= "2012"].min() - pd.Timestamp("2011-01-01")).days
    assert set((found.time + found.gap)[~found.completed]) == {3653}


def test_a_visit_during_the_last_day_is_not_after_the_end():
    frame = DATED.assign(end=DATED.groupby("id")["time"].transform("max"), time=DATED["time"] + pd.Timedelta(hours=14))
    found = cohort_of(frame)
    assert not found.gap[~found.completed].any()


EARLY = DATED.assign(
    **{name: DATED[name].map(lambda x: x.replace(day=x.day % 12 + 1)) for name in ("time", "born")},
    end=pd.Timestamp("2020-03-04"),
)


def test_day_and_month_are_never_guessed():
    frame = written("%d/%m/%Y", EARLY)
    with pytest.raises(tj.DataError, match=r"day or the month could be first\. Set `data\.date_format`"):
        cohort_of(frame)
    same(cohort_of(frame, date_format="%d/%m/%Y"), cohort_of(EARLY))
    with pytest.raises(tj.DataError, match="day or the month"):  # an unused column may come from elsewhere
        cohort_of(frame.assign(born="12/25/1990"))
    same(cohort_of(frame.assign(end="25/12/2020")), cohort_of(EARLY.assign(end=pd.Timestamp("2020-12-25"))))


@pytest.mark.parametrize(
    ("form", "message"),
    [("%d/%m/%y", "write years in full"), ("%y-%m-%d", "write years in full"), ("%Y%m%d", "looks like dates")],
)
def test_forms_that_need_their_format(form, message):
    with pytest.raises(tj.DataError, match=message):
        cohort_of(written(form))
    same(cohort_of(written(form), date_format=form), in_units(365.25))


def test_a_two_digit_birth_year_cannot_fall_after_the_visits():
    with pytest.raises(tj.DataError, match="two-digit"):
        cohort_of(written("%d/%m/%y"), date_format="%d/%m/%y", time_origin="born")


@pytest.mark.parametrize("wrong", ["31/02/2012", "12/25/2011", "unknown", "40900"])
def test_a_date_unlike_the_rest_names_its_row(wrong):
    frame = written("%d/%m/%Y")
    frame.loc[5, "time"] = wrong
    with pytest.raises(tj.DataError, match=f"'{wrong}', in row 5"):
        cohort_of(frame)


def test_dates_and_numbers_need_an_origin_to_meet():
    frame = DATED.assign(time=(DATED["time"] - DATED["born"]) / np.timedelta64(1, "D"))
    with pytest.raises(tj.SpecError, match=r"need `data\.time_origin`"):
        cohort_of(frame)
    same(cohort_of(frame, time_origin="born", time_unit="days"), in_units(1, 20_000))


def test_a_spreadsheets_day_numbers_are_not_taken_for_times_unasked():
    serial = DATED.assign(**{name: (DATED[name] - pd.Timestamp("1899-12-30")).dt.days for name in ("time", "end")})
    with pytest.raises(tj.DataError, match="format the cells as dates"):
        cohort_of(serial)
    assert cohort_of(serial, time="I(time)").time.min() == 40606


def test_an_origin_for_numbers_is_not_ignored():
    with pytest.raises(tj.DataError, match="an origin is for dates"):
        cohort_of(DAYS, time_origin="age")


MONTHLY = DATED.assign(**{name: DATED[name].dt.to_period("M").dt.start_time for name in ("time", "end")})


@pytest.mark.parametrize("form", ["%Y%m", "%m.%Y", "%Y-%m", "%m/%Y", "%b-%y", "%d%m%Y", "%A, %B %d, %Y"])
def test_any_given_format_is_followed(form):
    same(cohort_of(written(form, MONTHLY), date_format=form), cohort_of(MONTHLY))


def test_dates_stored_as_integers_get_their_leading_zero_back():
    frame = written("%d%m%Y").astype({"time": int, "end": int})
    same(cohort_of(frame, date_format="%d%m%Y"), in_units(365.25))
    with pytest.raises(tj.DataError, match="not like dates written as %Y%m%d"):
        cohort_of(DAYS, date_format="%Y%m%d")


@pytest.mark.parametrize("form", ["%d/%M/%Y", "%D/%m/%Y", "%d/%d/%Y", "dd/mm/yyyy"])
def test_a_wrong_format_is_refused(form):
    with pytest.raises(ValueError, match="give the year"):
        cohort_of(written("%d/%m/%Y"), date_format=form)


@pytest.mark.parametrize(
    "data",
    [
        {"where": "time > 01/02/2012"},
        {"follow_up_end": "31-12-2020"},
        {"where": "time < 2015"},
        {"where": "time > 2012-1-5"},
    ],
)
def test_a_date_in_a_term_is_never_arithmetic(data):
    with pytest.raises(tj.SpecError, match="2020-01-31"):
        cohort_of(DATED, **data)


def test_a_filter_on_time_and_the_model_share_their_origin():
    same(cohort_of(DATED, where="time >= 0.5"), in_units(365.25, where="time >= 0.5"))
    late = cohort_of(DATED, where="time >= 2012-01-01")
    same(late, cohort_of(DATED[DATED["time"] >= "2012"]))
    assert any("first row that `where` keeps" in note for note in late.notes)


def test_a_half_converted_workbook_is_refused():
    swapped = DATED["time"].map(lambda x: x.strftime("%d/%m/%Y") if x.day > 12 else x.replace(day=x.month, month=x.day))
    with pytest.raises(tj.DataError, match="half converted"):
        cohort_of(DATED.assign(time=swapped))


@pytest.mark.parametrize(("name", "date"), [("end", "9999-12-31"), ("time", "1900-01-01"), ("born", "1900-01-01")])
def test_placeholders_are_not_dates(name, date):
    frame = written("%Y-%m-%d")
    frame.loc[frame["id"] == "P03", name] = date
    with pytest.raises(tj.DataError, match="stands for none"):
        cohort_of(frame, time_origin="born")
    if name == "end":
        assert cohort_of(frame, follow_up_end="minimum(end, 2020-12-31)").gap.max() < 10
        with pytest.raises(tj.DataError, match="100 times further"):
            cohort_of(DAYS.assign(end=999_999))


def test_an_unused_column_of_lists_is_harmless():
    same(cohort_of(written("%d/%m/%Y").assign(codes=[[1, 2]] * len(DATED))), in_units(365.25))
