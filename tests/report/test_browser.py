"""report.html, opened as a file."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml
from playwright.sync_api import expect

import salvage
from salvage.pipeline import prepare
from salvage.report import write_report
from tests.prepared import PLANT_ROLES, start
from tests.report.browsing import assert_usable, chromium, is_dark, picture, watched_page
from tests.report.firefox import ARROW_RIGHT, firefox

pytestmark = pytest.mark.server
STEPPED = {"a": [1, 2, 3, 4], "b": [1, 2, 3, None], "c": [None, None, 3, None]}
COUNT_GAP_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, at) => at % 4 == 0 && data[at + 3] == 255 && red - data[at + 2] > 30).length;
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(browser, tmp_path):
    @contextmanager
    def opened(source, until_stage=None, has_touch=False, **settings):
        attempt = start(tmp_path, source, until_stage, **settings).attempt
        if until_stage is None:
            prepare.publish(attempt)
        address = Path(write_report(attempt).path).as_uri()
        with watched_page(browser, address, has_touch=has_touch) as page:
            page.goto(address)
            page.wait_for_selector("body[data-ready]")
            yield page

    return opened


def test_each_order_and_outline_draws_another_map(report, plant_file):
    with report(plant_file, **PLANT_ROLES) as page:
        pictures = []
        for order in "Source order", "Greedy order", "Sub-set gathered":
            page.get_by_text(order).click()
            for outline in "Outline sub-set 1", "Outline sub-set 2", "No outline":
                page.get_by_label("Outlined sub-set").select_option(label=outline)
                pictures.append(picture(page.locator("#map canvas")))
        assert len(set(pictures)) == 9
        page.get_by_label("Filter the map's sensors").fill("no such sensor")
        expect(page.locator("#map .status")).to_contain_text("0 of 30 sensors")


def test_the_sensor_table_sorts_searches_and_grows(report, plant_file):
    with report(plant_file, **PLANT_ROLES) as page:
        rows = page.locator("#sensors tbody tr")
        expect(rows.first).to_contain_text("lab_residual_monomer")
        page.get_by_role("button", name="Sensor").click()
        expect(rows.first).to_contain_text("agitator_current")
        page.get_by_text("Show more").click()
        expect(rows).to_have_count(30)
        page.get_by_label("Search sensors").fill("STEAM")
        expect(rows).to_contain_text(["steam_flow", "steam_pressure"])


def test_a_sub_set_lists_its_columns_and_the_frontier_gives_its_values(report):
    with report(STEPPED) as page:
        page.get_by_text("Columns and file").first.click()
        expect(page.locator(".subset").first.locator(".long")).to_have_text(["a, b", "c"])
        page.locator(".frontier").first.hover()
        expect(page.locator("#tip")).to_contain_text("2 columns\nOptimal: 3 rows, 6 cells")


def test_one_gap_among_a_thousand_sensors_is_seen_and_can_be_zoomed_to(report):
    columns = {f"tag {number}": pa.array(np.arange(3000)) for number in range(1000)}
    columns["tag 500"] = pa.array(np.arange(3000), mask=np.arange(3000) == 1234)
    with report(columns, "profile") as page:
        canvas = page.locator("#map canvas")
        assert 1 <= canvas.evaluate(COUNT_GAP_PIXELS) <= 4
        canvas.click()
        expect(page.locator("#map .status")).to_contain_text("40 of 1,000 sensors")
        assert canvas.evaluate(COUNT_GAP_PIXELS) >= 13
        page.get_by_text("Zoom out").click()
        expect(page.locator("#map .status")).to_have_text("1,000 sensors. Click to zoom in.")


def test_names_and_values_stay_text(report):
    name = "</script><img src=x>\"'{{ 7 * 7 }}"
    label = "<b>bad</b>"
    columns = {name: [1, None, None, 4] * 10, "b": range(40), "<i>dead": [None] * 40, "y": [label, "good"] * 20}
    with report(columns, target="y") as page:
        for summary in page.locator("summary").all():
            summary.click()
        expect(page.locator("#sensors")).to_contain_text(name)
        expect(page.locator("#outages")).to_contain_text(name)
        expect(page.locator("#subsets")).to_contain_text(label)
        expect(page.locator("#alerts")).to_contain_text("<i>dead")
        expect(page.locator("img")).to_have_count(0)


def test_it_follows_the_systems_theme_and_is_accessible(report, plant_file):
    with report(plant_file, **PLANT_ROLES) as page:
        light = picture(page.locator("#map canvas"))
        assert not is_dark(page)
        page.emulate_media(color_scheme="dark")
        assert is_dark(page)
        page.wait_for_function("light => document.querySelector('#map canvas').toDataURL() != light", arg=light)
        assert_usable(page)


def test_a_keyboard_reaches_every_chart(report):
    with report(STEPPED) as page:
        tip = page.locator("#tip")
        for chart, keys, words in [
            (".frontier", ["End"], "3 columns\nOptimal: 1 row, 3 cells"),
            (".coverage", ["End"], "None of the rows kept at row 3"),
            (".histogram", ["End"], "Confidence 95 to 100: 1 row"),
            ("#map canvas", ["ArrowDown", "End"], "b: 25% missing\nMissing at row 3"),
        ]:
            for _ in range(40):
                page.keyboard.press("Tab")
                if page.evaluate("chart => document.activeElement.matches(chart)", chart):
                    break
            for key in keys:
                page.keyboard.press(key)
            expect(tip).to_contain_text(words)
            expect(tip).to_be_visible()


def test_a_tap_shows_a_value_above_the_markers(report):
    with report(STEPPED, has_touch=True) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.locator(".frontier").first.scroll_into_view_if_needed()
        page.locator(".frontier").first.tap()
        expect(page.locator("#tip")).to_contain_text("2 columns")
        expect(page.locator("#tip")).to_be_visible()
        layers = [
            page.locator(each).first.evaluate("e => +getComputedStyle(e).zIndex") for each in ("#tip", ".plot .mark")
        ]
        assert layers[0] > layers[1]


def test_a_phone_draws_long_names_in_full(report):
    names = [f"AREA12.REACTOR{number}.JACKET.TI{number}01.PV" for number in range(3)]
    with report(dict(zip(names, STEPPED.values(), strict=True))) as page:
        page.evaluate("""() => {
          window.written = [];
          const fillText = CanvasRenderingContext2D.prototype.fillText;
          CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
            written.push(text);
            fillText.call(this, text, ...rest);
          };
        }""")
        page.set_viewport_size({"width": 390, "height": 800})
        page.wait_for_function("() => written.length")
        assert set(names) <= set(page.evaluate("written"))


def test_firefox_draws_the_report_and_its_controls_work(tmp_path):
    attempt = start(tmp_path, STEPPED).attempt
    prepare.publish(attempt)
    with firefox(tmp_path) as browser:
        browser.open(Path(write_report(attempt).path).as_uri())
        browser.find("body[data-ready]")
        assert browser.evaluate(f"({COUNT_GAP_PIXELS})(document.querySelector('#map canvas'))") > 1000
        browser.act("#frontier [type=range]", "value", text=ARROW_RIGHT)
        assert "1 row, 3 cells" in browser.text("#picked")
        browser.act("#sensors input", "value", text="c")
        assert browser.text("#sensors .status") == "Showing 1 of 1"


@pytest.mark.parametrize("name", ["secom", "covid_einstein", "air_quality"])
def test_real_tables(report, shared, name):
    with report(shared / "data/tables" / f"{name}.parquet") as page:
        expect(page.locator("h1")).to_contain_text("Salvaged")
        page.get_by_text("Sub-set gathered").click()
        assert page.locator("#map canvas").evaluate(COUNT_GAP_PIXELS) > 1000


def test_any_width_can_be_picked_and_its_lines_publish_it(report, plant_file, tmp_path):
    with report(plant_file, min_columns=3, top_k=1, informative=False, **PLANT_ROLES) as page:
        first = salvage.load(tmp_path / "out").columns
        expect(page.locator("#frontier .hint")).to_contain_text("min_columns: 3")
        page.get_by_label("Columns", exact=True).fill("2")
        expect(page.locator("#picked")).to_contain_text("No sub-set meets the constraints")
        page.get_by_label("Columns", exact=True).fill("26")
        facts = dict(zip(*(page.locator(f"#picked {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    settings = yaml.safe_load(facts["To publish it"])
    result = salvage.prepare(plant_file, output=tmp_path / "wider", informative=False, **PLANT_ROLES | settings)
    assert result.shapes[0] == (settings["min_rows"], 26)
    assert set(facts["Sensors gained"].split(", ")) == set(salvage.load(result.output).columns) - set(first)


def test_any_sensors_outages_with_start_end_and_machine(report):
    hours = [*range(48), *range(48)]
    columns = {"time": pa.array([3600 * hour for hour in hours], pa.timestamp("s")), "kiln": ["A"] * 48 + ["B"] * 48}
    columns["often out"] = [None if row % 48 in (*range(3, 12), *range(20, 28)) else row for row in range(96)]
    columns["once out"] = [None if row in (78, 79) else row for row in range(96)]
    with report(columns, time="time", group="kiln") as page:
        rows = page.locator("#outages tbody tr:visible")
        expect(rows.locator("td:nth-child(4)")).to_have_text(["9 hours", "9 hours", "8 hours", "8 hours", "2 hours"])
        page.get_by_label("Filter the map's sensors").fill("once")
        expect(rows.locator("td")).to_have_text(
            ["once out", "1970-01-02 06:00:00", "1970-01-02 08:00:00", "2 hours", "B"]
        )
