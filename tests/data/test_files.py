"""Tables as people save them give the clean table's cohort, or a message that names the cause."""

import codecs

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfp_joint as tj
from support import assert_same_cohort, make_spec, small_frame
from tfp_joint import limits
from tfp_joint.data import prepare_cohort

FRAME = small_frame().replace({"female": "féminin"})
FRAME.loc[2, "y"] = np.nan
CSV = FRAME.to_csv(index=False)
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def cohort_of(source=None, x=("age", "sex"), **data):
    if isinstance(source, pd.DataFrame):
        return prepare_cohort(make_spec(x, data=data), source)
    return prepare_cohort(make_spec(x, data={"path": source, **data}))


CLEAN = cohort_of(FRAME)


@pytest.fixture
def save(tmp_path):
    def save(content, name="visits.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


TEXTS = {
    "clean": CSV,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "byte-order mark": codecs.BOM_UTF8 + CSV.encode(),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "excel unicode text": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "title": "Registry extract, by id; 2024\n\n" + CSV,
    "title with commas over semicolons": "Extract, final, checked\nSite: A, B\n" + EUROPEAN,
    "padded title": "Registry extract,,,,,\n,,,,,\n" + CSV,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": CSV.replace("\nP03", "\n\n,,,,,\n  \nP03", 1) + "\n\n,,,,,\n",
    "empty columns": CSV.replace("\n", ",,\n"),
    "spaces": CSV.replace(",", " , "),
    "header case": CSV.replace("id,time,end,age,sex,y", " ID,Time ,END,Age,Sex,Y"),
    "label case": CSV.replace(",male", ", MALE ", 2).replace(",féminin", ",Féminin", 1),
    "label with a full stop or wide letters": CSV.replace(",male", ",male.", 1).replace(",male,", ",ｍａｌｅ,", 1),
    "decomposed accents": CSV.replace("é", "e\u0301"),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "row names": FRAME.to_csv(),
    "id last": FRAME[FRAME.columns[::-1]].to_csv(index=False),
    "notes": FRAME.assign(note='it\'s "fine";\nor not, | maybe').to_csv(index=False),
    "rows of nothing": CSV.replace("\nP03", "\n\t\nNA,NA,NA,NA,NA,NA\nP03", 1),
    "title that names the id": "Sorted by,id,and,time\n" + CSV,
    "late trailing commas": CSV + "\n" * 100 + CSV.splitlines()[-1] + ",,,,\n",
    "rows that end at their last cell": CSV.replace("sex,y", "sex,y,note")
    .replace("\nP03", ",seen\nP03", 1)
    .replace(",\n", ",,x\n"),
    "repeated header": CSV.replace("\nP03", "\nid,time,end,age,sex,y\nP03", 1),
    **{f"missing as {mark}": FRAME.to_csv(index=False, na_rep=mark) for mark in ("NA", ".", " ", "#N/A", "NULL")},
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(name, save):
    assert_same_cohort(cohort_of(save(TEXTS[name])), CLEAN)


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["An extract"]}).to_excel(book, sheet_name="Read me", index=False)
        FRAME.astype({"age": str}).to_excel(book, sheet_name="Visits", index=False, startrow=2, startcol=1, na_rep="NA")
        book.sheets["Visits"]["A1"] = "Registry extract"


WRITERS = {
    "visits.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "titled.XLSX": lambda path: (workbook(path.with_suffix(".xlsx")), path.with_suffix(".xlsx").rename(path)),
    "visits.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_index(["id", "time"]).to_parquet,
    "visits.dta": lambda path: (
        FRAME.astype({"sex": "category"}).rename(columns={"end": "End"}).to_stata(path, write_index=False, version=118)
    ),
    "visits.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "visits.xpt": lambda path: pyreadstat.write_xport(FRAME, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert_same_cohort(cohort_of(tmp_path / name), CLEAN, exact=not name.endswith("xpt"))


@pytest.mark.parametrize("name", [*WRITERS, "visits.sas7bdat", "visits.csv"])
def test_a_damaged_file_is_named(name, save):
    with pytest.raises(tj.DataError, match=name):
        cohort_of(save(bytes(range(256)) * 8, name))


def test_a_workbook_with_two_likely_sheets_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        FRAME.head(20).to_excel(book, sheet_name="2023", index=False)
        FRAME.to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(tj.DataError, match=r"2023, 2024\. Name one in `data\.sheet`"):
        cohort_of(tmp_path / "book.xlsx")
    assert_same_cohort(cohort_of(tmp_path / "book.xlsx", sheet=2024), CLEAN)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_index("id"),
        FRAME.set_index(["id", "time"]),
        FRAME.set_index("id", drop=False),
        FRAME.set_axis([7] * len(FRAME)),
        FRAME.astype(object),
        FRAME.astype(str),
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype({"id": "category", "time": "category", "y": "category"}).assign(
            sex=pd.Categorical(FRAME["sex"], ["other", "féminin", "male"])
        ),
    ],
)
def test_frames_of_any_index_and_dtypes(frame):
    before = frame.copy()
    assert_same_cohort(cohort_of(frame), CLEAN, exact=False)
    pd.testing.assert_frame_equal(frame, before)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.sampled_from(["{}", "{:05}", "patient {}", "{}.10"]))
def test_row_order_and_the_names_of_subjects_change_nothing(seed, pattern):
    random, frame = np.random.default_rng(seed), small_frame(seed=seed)
    frame = pd.concat([frame, frame.sample(5, random_state=random).assign(y=random.normal(size=5))])
    names = dict(zip(frame["id"].unique(), map(pattern.format, random.choice(10_000, 12, replace=False)), strict=True))
    other = frame.assign(id=frame["id"].map(names)).sample(frac=1, random_state=random)
    terms = ["age", "sex", "lag(y)", "visit_count(1)"]
    assert_same_cohort(cohort_of(other, terms), cohort_of(frame, terms))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.sampled_from([1 / 12, 365.25, 3e7]), st.sampled_from([0, -15, 2000]))
def test_the_unit_and_origin_of_time_change_only_the_gaps_unit(seed, unit, origin):
    frame = small_frame(seed=seed)
    other = frame.assign(time=(frame["time"] + origin) * unit, end=(frame["end"] + origin) * unit)
    cohorts = (
        cohort_of(frame, ["visit_count(0.75)"], min_gap=0.2),
        cohort_of(other, [f"visit_count({0.75 * unit})"], min_gap=0.2 * unit),
    )
    first, second = (
        np.c_[c.gap / u, c.completed, c.fixed.matrix][np.lexsort((c.time, c.ids[c.subject].astype(str)))]
        for c, u in zip(cohorts, (1, unit), strict=True)
    )
    np.testing.assert_allclose(first, second, atol=1e-9)


def test_leading_zeros_tell_subjects_apart(save):
    path = save(CSV.replace("P00", "007").replace("P01", "7").replace("P02", "7.0").replace("P", "1"))
    assert {"007", "7", "7.0"} < set(cohort_of(path).ids)
    assert_same_cohort(cohort_of(path), CLEAN)


@pytest.mark.parametrize("stray", ["<5", "n/a?", "12 kg", "1.2.3", "-", "2020-01-31"])
@pytest.mark.parametrize("column", ["age", "y", "time", "end"])
def test_a_stray_cell_among_numbers_names_its_row(stray, column, save):
    frame = FRAME.astype(object)
    frame.loc[10, column] = stray
    with pytest.raises(tj.DataError, match=rf"'{column}' holds numbers, but also '.*', in row 14 of visits\.csv"):
        cohort_of(save("A title\n\n" + frame.to_csv(index=False)))


def test_stray_cells_do_not_matter_where_they_are_not_used(save):
    path = save(CSV + "junk,?,?,<5,?,?\n")
    assert_same_cohort(cohort_of(path, where='id != "junk"'), CLEAN)


def test_text_that_is_not_a_plain_category_needs_c():
    stages = FRAME.assign(sex=np.resize(["10", "2", "3a"], len(FRAME)))
    with pytest.raises(tj.DataError, match=r"write C\(sex\)"):
        cohort_of(stages)
    assert cohort_of(stages, ["C(sex)"]).fixed.labels == ("C(sex)[T.3a]", "C(sex)[T.10]")
    with pytest.raises(tj.SpecError, match="numbers with units"):
        cohort_of(FRAME.assign(sex=FRAME["age"].round().astype(str) + " kg"))
    with pytest.raises(tj.SpecError, match="has 100 labels"):
        cohort_of(small_frame(100).assign(sex=lambda frame: frame["id"]))
    assert cohort_of(FRAME.replace({"male": "None"})).fixed.labels[1] == "sex[T.None]"


def test_thousands_and_decimals_are_never_guessed(save):
    whole = FRAME.assign(
        time=FRAME["time"].mul(100).round().astype(int),
        end=999,
        age=FRAME["age"].round().astype(int),
        y=np.arange(len(FRAME)) * 7 + 1000,
    )
    commas = whole.assign(y=whole["y"].map("{:,}".format))
    path = save(commas.to_csv(index=False, sep="\t"))
    with pytest.raises(tj.DataError, match=r"'1,000' could have decimals or thousands\. Set `data\.decimal`"):
        cohort_of(path)
    assert np.nanmin(cohort_of(path, decimal=".").outcome) == 1000
    assert np.nanmin(cohort_of(path, decimal=",").outcome) == 1
    assert cohort_of(commas.assign(y=commas["y"].str.replace(",", "\u202f") + ",5")).outcome.min() == 1000.5
    # The other columns show the mark.
    assert cohort_of(save(FRAME.assign(y=commas["y"]).to_csv(index=False))).outcome.min() == 1000
    assert (
        cohort_of(
            save(FRAME.assign(y=commas["y"].str.replace(",", ".")).to_csv(index=False, sep=";", decimal=","))
        ).outcome.min()
        == 1000
    )
    assert cohort_of(save(FRAME.assign(y=commas["y"]).to_csv(index=False, sep=";", decimal=","))).outcome.min() == 1


def test_unused_columns_do_not_set_the_decimal_mark(save):
    whole = FRAME.assign(time=FRAME["time"].mul(100).round().astype(int), end=999, age=np.arange(len(FRAME)))
    litres = whole.assign(y=[f"{2 + i / 1000:.3f}" for i in range(len(FRAME))])
    assert cohort_of(save(litres.assign(drugs="1,2").to_csv(index=False))).outcome.max() < 3
    european = litres.assign(y=litres["y"].str.replace(".", ","), version="2.1")
    with pytest.raises(tj.DataError, match="decimals or thousands"):
        cohort_of(save(european.to_csv(index=False, sep=";")))


def test_one_cell_with_the_other_mark_is_not_a_thousand_times_larger():
    with pytest.raises(tj.DataError, match="'2,345' could have decimals"):
        cohort_of(FRAME.assign(y=["2,345", *FRAME["y"][1:].astype(str)]))


def test_stored_numbers_have_no_decimal_mark(tmp_path):
    mixed = FRAME.assign(y=FRAME["y"] + 0.001)
    mixed.assign(age=FRAME["age"].astype(str).str.replace(".", ",")).to_excel(tmp_path / "book.xlsx", index=False)
    for data in ({}, {"decimal": ","}):
        assert_same_cohort(cohort_of(tmp_path / "book.xlsx", **data), cohort_of(mixed), exact=False)


def test_single_precision_keeps_its_thresholds(tmp_path):
    narrow = FRAME.astype(dict.fromkeys(("time", "end", "age", "y"), "float32")).rename(columns={"end": "End"})
    narrow.to_stata(tmp_path / "visits.dta", write_index=False, version=118)
    for source in (narrow, tmp_path / "visits.dta"):
        assert_same_cohort(cohort_of(source), CLEAN)


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels(kind, tmp_path):
    frame = FRAME.assign(sex=np.resize([1, 2, 3, 4], len(FRAME)), age=FRAME["age"].round().astype(int))
    labels = {"sex": {1: "mild", 2: "grave", 3: "other", 4: "other"}, "age": {999: "refused"}}
    getattr(pyreadstat, f"write_{kind}")(frame, path := tmp_path / f"visits.{kind}", variable_value_labels=labels)
    assert cohort_of(path).fixed.labels == ("age", "sex[T.grave]", "sex[T.other]")


def test_filters_compare_text_as_written(save):
    path = save(CSV.replace("P00", "007").replace("P01", "7"))
    assert {"007", "7"} & set(cohort_of(path, where="id != 007").ids) == {"7"}
    assert any("different subjects" in warning and "007" in warning for warning in cohort_of(path).warnings)
    stray = FRAME.astype({"age": object})
    stray.loc[10, "age"] = "<5"
    assert len(cohort_of(stray, where='age != "<5"').time) == len(FRAME) - 1


def test_merged_spellings_are_noted(save):
    assert "sex: taken as other spellings of a commoner label: 'MALE', 'Féminin'." in [
        note.replace("'Féminin', 'MALE'", "'MALE', 'Féminin'") for note in cohort_of(save(TEXTS["label case"])).notes
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("\nP03,0.0", "\nP03,0,0", 1), "more cells than the header"),
        (CSV.replace("\n", ",1\n").replace("y,1", "y,age"), "2 columns called 'age'"),
        (CSV.replace("id,", "ids,"), "Did you mean 'ids'"),
        ("id,time,end,age,sex,y\n", "no rows of data"),
        ("", "empty"),
        (CSV + "Total,,,,,\n", "is empty or not finite in 1 row"),
        (CSV.replace("\nP03,0.0", "\nP03", 1), "fewer cells than the header"),
        (CSV[:-9], "cut short"),
        (CSV.replace("\n", ",\n").replace("y,\n", "y,note\n").replace(",\nP03", ',"\nP03', 2), "quotation mark"),
        (CSV.replace("\nP03", "\nid,time,end,y,sex,age\nP03", 1), "second header"),
        (CSV.replace(",", " "), "has one column"),
        (CSV + 'P99,"0,1,2\n', "Cannot read"),
    ],
)
def test_unusable_files_say_why(text, message, save):
    with pytest.raises(tj.JointModelError, match=message):
        cohort_of(save(text))


def test_too_many_rows_or_cells_are_refused(save, monkeypatch):
    monkeypatch.setattr(limits, "DESIGN_CELLS", 50)
    with pytest.raises(tj.DataError, match="limits are"):
        cohort_of(FRAME)
    monkeypatch.setattr(limits, "ROWS", 10)
    for source in (FRAME, save(CSV * 10)):
        with pytest.raises(tj.DataError, match="limit of 10"):
            cohort_of(source)


class TestTwoTables:
    subjects = FRAME.groupby("id", as_index=False)[["sex", "end"]].first()
    visits = FRAME.drop(columns=["sex", "end"])

    def join(self, save, subjects, visits=visits, **data):
        return cohort_of(visits, subjects=save(subjects.to_csv(index=False, sep=";"), "people.csv"), **data)

    def test_the_join_gives_the_one_table_cohort(self, save):
        listed = pd.concat(
            [self.subjects[::-1], self.subjects[:2], pd.DataFrame({"id": ["P99"], "sex": ["?"], "end": ["?"]})]
        )
        found = self.join(save, listed.rename(columns=str.upper))
        assert_same_cohort(found, CLEAN)
        assert "1 subject of people.csv with no visit: not used: P99." in found.notes
        assert_same_cohort(self.join(save, self.subjects, FRAME), CLEAN)

    def test_a_column_in_both_may_differ_in_case_and_empty_cells(self, save):
        visits = FRAME.assign(sex=FRAME["sex"].str.upper().where(FRAME.index % 3 > 0))
        assert_same_cohort(self.join(save, self.subjects, visits), CLEAN)

    def test_unmatched_ids_are_reported(self, save):
        with pytest.raises(tj.DataError, match=r"1 id of the frame not in people\.csv: P03\. Unmatched there: P3\."):
            self.join(save, self.subjects.replace({"P03": "P3"}))
        found = self.join(save, self.subjects.drop(3), missing="drop_subject")
        assert_same_cohort(found, cohort_of(FRAME[FRAME["id"] != "P03"]))
        assert "dropped as not in people.csv: P03" in found.notes[0]

    def test_where_does_not_hide_unmatched_ids(self, save):
        with pytest.raises(tj.DataError, match=r"not in people\.csv: P03"):
            self.join(save, self.subjects.drop(3), where="end > 0")

    def test_contradictions_are_errors(self, save):
        with pytest.raises(tj.DataError, match=r"'P00' is listed more than once, with different 'end', in rows 2, 14"):
            self.join(save, pd.concat([self.subjects, self.subjects[:1].assign(end=99)]))
        with pytest.raises(tj.DataError, match="Both tables have a column 'end'"):
            self.join(save, self.subjects.assign(end=99), FRAME)
