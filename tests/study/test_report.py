import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from napari_ihmrf.study.cluster import Failure
from napari_ihmrf.study.cohort import Cohort, Row
from napari_ihmrf.study.covariates import Covariates
from napari_ihmrf.study.report import render_report
from napari_ihmrf.study.scan import Scan
from tests.study.test_cohort import record

HOSTILE = ["</script><script>alert(1)</script>", "'\"><img src=x onerror=alert(2)>", "=1+{{ 1 }}"]


@pytest.fixture(scope="module")
def browser():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    if not all(programs):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    flags = ["headless", "window-size=1280,900", "disable-gpu", "disable-quic", "no-first-run"]
    flags += ["disable-background-networking", "disable-component-update", "disable-sync"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as browser:
        yield browser


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def test_the_report_shows_failures_then_outliers_with_names_as_text(
    browser, study, write, tmp_path
):
    subjects = ["a", "b", *HOSTILE, "large", "lost"]
    for seed, subject in enumerate(subjects[:-1]):
        write(tmp_path / f"<i>{seed}.nii", seed=seed, voxel_mm=2 if subject == "large" else 1)
    rows = (f"<i>{seed}.nii\t{name}" for seed, name in enumerate(subjects))
    (listing := tmp_path / "<script>alert(3).tsv").write_text("\n".join(["scan\tsubject", *rows]))
    browser.get(study(listing).report.as_uri())

    assert texts(browser, "h1") == [listing.name]
    assert texts(browser, "#summary .badge") == ["1 failed", "1 flagged", "5 ok"]
    assert texts(browser, "h3")[:3] == ["<i>6.nii", "<i>5.nii", "<i>0.nii"]
    assert "does not exist" in texts(browser, "li")[0]
    assert "total volume" in texts(browser, "li")[1]
    assert len(texts(browser, "figure")) >= 4
    assert "We segmented 6 scans with napari-ihmrf" in texts(browser, "#paragraph")[0]
    picture = browser.find_element("css selector", "article img")
    WebDriverWait(browser, 20).until(lambda _: picture.get_property("naturalWidth") == 660)
    assert browser.get_log("browser") == []


def test_five_thousand_scans_are_paged_searched_and_sorted(browser, tmp_path):
    outcomes = [
        Row(
            Scan(f"scan {i}", {"sub": ""}, stem=f"sub-{i}"),
            record([30, 80, 120], [100, 600 + i / 100, 400]),
        )
        for i in range(5000)
    ]
    outcomes += [Row(Scan(name, {"sub": name}, stem="sub-x"), Failure(name)) for name in HOSTILE]
    (page := tmp_path / "report.html").write_text(render_report("", Cohort(outcomes), ""), "utf-8")
    browser.get(page.as_uri())
    assert texts(browser, "h3")[:3] == texts(browser, "li") == HOSTILE
    assert len(texts(browser, "script")) == 2
    assert texts(browser, "#shown") == ["1 to 40 of 5003"]

    browser.find_element("id", "next").click()
    assert texts(browser, "h3")[0] == "scan 37"
    Select(browser.find_element("id", "order")).select_by_visible_text("Total (mL), highest first")
    assert texts(browser, "h3")[0].startswith("scan 499")
    browser.find_element("css selector", "[title^='Total (mL) 1100 ']").click()
    assert texts(browser, "#shown")[0].endswith(("of 205", "of 206"))
    browser.find_element("id", "range").click()
    browser.find_element("id", "search").send_keys("scan 4321")
    assert texts(browser, "h3") == ["scan 4321"]


def test_a_measure_is_plotted_against_a_column_with_a_line_for_each_person(browser, tmp_path):
    rows = [
        Row(
            Scan(
                f"scan {person}{visit}",
                {"sub": str(person)},
                stem=f"sub-{person}_ses-{visit}",
                covariates=Covariates({"age": age, HOSTILE[0]: HOSTILE[person]}),
            ),
            record([30, 80, 120], [100, 600 - 10 * visit, 400 + person]),
        )
        for person, ages in enumerate([("9", "10,5"), ("20", "30", "40"), ("n/a",)])
        for visit, age in enumerate(ages)
    ]
    (page := tmp_path / "report.html").write_text(render_report("", Cohort(rows), ""), "utf-8")
    browser.get(page.as_uri())
    assert texts(browser, "#plotted") == ["5 of 6 scans have both"]
    assert len(texts(browser, "#plot polyline")) == 2
    points = browser.find_elements("css selector", "#plot circle")
    x, y = ([float(point.get_attribute(name)) for point in points] for name in ("cx", "cy"))
    assert (x[1] - x[0]) / (x[3] - x[2]) == pytest.approx(0.15)
    assert y[2] < y[3] < y[4]
    points[3].click()
    assert texts(browser, "h3") == ["scan 11"]

    Select(browser.find_element("id", "variable")).select_by_index(1)
    assert texts(browser, "#plotted") == ["6 of 6 scans have both"]
    assert {HOSTILE[0], HOSTILE[2]} <= set(texts(browser, "#plot text"))
    assert browser.get_log("browser") == []
