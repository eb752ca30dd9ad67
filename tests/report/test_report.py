"""Reports: what they show, what they withhold, and that a browser opens them."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import tfp_joint as tj
from support import PAPER, ROOT, SAVED_V1, make_spec, run_cli, small_frame
from tfp_joint.report.figures import NAMES, Gallery
from tfp_joint.report.findings import cautions

LEVEL, OUTCOME = "=SUM(A1)<script>alert(1)</script>", "$\\frac{y$ <b>"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """An outcome-only fit whose ids and dates are private, and whose labels look like code."""
    folder, frame = tmp_path_factory.mktemp("report"), small_frame(20)
    frame["time"] = pd.Timestamp("2019-03-14") + pd.to_timedelta((frame["time"] * 365).round(), "D")
    frame = frame.assign(id="MRN" + frame["id"], sex=frame["sex"].replace("male", LEVEL)).rename(
        columns={"y": OUTCOME, "sex": "-sex"}
    )
    pd.DataFrame({"id": [*frame["id"].unique(), "MRNP99"], "site": 1}).to_csv(
        people := folder / "MRNP_list.csv".lower(), index=False
    )
    data = {"follow_up_end": None, "subjects": people, "where": 'id != "MRNP03" and time >= 2019-03-14'}
    fit = tj.fit(
        make_spec(["time", "-sex"], None, data=data, outcome=OUTCOME, sampler={"draws": 100, "chains": 2}), frame
    )
    return fit, fit.report(folder / "report.html", figures=True)


def test_ids_dates_and_paths_are_withheld_unless_asked_for(awkward, tmp_path):
    fit, page = awkward
    texts = [re.sub(r"data:image[^\"]+", "", x.read_text()) for x in (page, *page.parent.glob("figures/*.csv"))]
    assert len(texts) == len(NAMES) - 1  # the page, and every figure but those of the two hazards
    assert [word for word in ("MRNP", "2019-0", str(page.parent)) if any(word in text for text in texts)] == []
    assert "MRNP99" in fit.report(tmp_path / "named.html", identify=True).read_text()
    assert fit.figure("subjects", identify=True).axes[0].get_title().startswith("Subject: MRNP")


def test_users_text_stays_text(awkward, tmp_path):
    fit, page = awkward
    assert "<script" not in page.read_text()
    assert "&lt;script&gt;" in page.read_text()
    assert fit.figure("trajectories").axes[0].get_ylabel() == OUTCOME
    fit.effects().save(tmp_path)
    cells = pd.concat(
        [
            pd.read_csv(x, dtype=str).filter(regex="covariate|contrast|group|label").stack()
            for x in (*tmp_path.iterdir(), page.parent / "figures" / "forest.csv")
        ]
    )
    assert cells.str.startswith("'-sex").any()
    assert not cells.str.match("[-=+@]").any()


def test_failed_diagnostics_come_first(awkward):
    text = awkward[1].read_text()
    assert text.index("Diagnostics FAILED") < text.index("This model takes")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_every_figure_and_fetches_nothing(awkward):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        for name in ("request", "dialog", "console"):
            page.on(name, lambda event: events.append(event))
        page.goto(awkward[1].as_uri())
        widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
        assert widths == [1020] * (len(NAMES) - 1)
        assert OUTCOME in page.locator("h1").inner_text()
        assert [event.url for event in events] == [awkward[1].as_uri()]


def test_a_joint_fit_has_every_figure_and_no_caution(example_fit):
    gallery = Gallery(example_fit)
    assert all(isinstance(gallery.chart(name).figure(), Figure) for name in NAMES if name != "terminal_fit")
    assert list(cautions(gallery)) == []
    gaps = gallery.chart("gap_fit").table.query("expected < 2")
    np.testing.assert_allclose(gaps["observed"], gaps["expected"], atol=0.15)
    with pytest.raises(tj.JointModelError, match="Did you mean 'forest'"):
        example_fit.figure("forrest")


def test_visits_that_follow_a_dip_are_pointed_out(example_fit):
    tree = example_fit.datatree.copy(deep=True)
    tree["observed_data"]["outcome"][1:] -= 1.5 * (tree["observed_data"]["gap"][:-1] < 0.1).to_numpy()
    assert any(text.startswith("Visits seem to respond") for text in cautions(Gallery(tj.Fit(tree))))


def test_a_version_1_fit_gives_the_effects_that_it_stores():
    fit = tj.load_fit(SAVED_V1)
    direct = fit.effects().covariates.query("effect == 'direct'")["mean"]
    np.testing.assert_allclose(direct, fit.summary()["mean"].iloc[1:3])


def test_a_curved_trend_is_not_taken_for_association():
    changes = {"simulation.parameters.association": 0, "simulation.parameters.longitudinal[I(age ** 2)]": -0.05}
    curved = tj.load_spec(
        PAPER / "simulation.yaml", changes | {"longitudinal.covariates": ["age", "gender", "I(age^2)"]}
    )
    fit = tj.fit(PAPER / "GP_JM.yaml", tj.simulate(curved))
    assert any("curved trend in disguise" in text and "bs(age" in text for text in fit.warnings)


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    output = ""
    for line in re.findall(r"^tfp-joint (.*)", page, re.MULTILINE):
        result = run_cli(*shlex.split(line), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        output += result.stdout
    print(output)
    assert "GP_JM" in re.search("^.* a new subject's outcomes.*", output, re.MULTILINE)[0]
    pictures = re.findall(r"\(images/(.*?)\)", page)
    assert len(pictures) == 3
    assert all((tmp_path / "comparison" / "GP_JM" / "figures" / name).exists() for name in pictures)
