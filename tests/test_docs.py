"""The examples of the README and the manual, run in the order they are written."""

import re
import shlex
from pathlib import Path

import pyarrow.csv
import pytest

from salvage.cli import app
from salvage.dataset import Dataset, settings_from_yaml
from salvage.sample import plant
from scripts import reference

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(plant(2000), "plant.csv")
    names = {"__name__": "example"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            file = tmp_path / f"example{len(names)}.py"
            file.write_text(code)  # Airflow reads a task's source
            exec(compile(code, file, "exec"), names)
        elif language == "yaml":
            named = re.match(r"# (\w+\.yaml)\n", code)
            if named:  # later examples read it
                Path(named[1]).write_text(code)
            settings = settings_from_yaml(code)
            Dataset.parse(settings if "query" in settings else {"source": "plant.csv"} | settings)
        elif language == "console":
            for command in re.findall(r"^salvage (.*)", code, re.M):
                assert not app(shlex.split(command, comments=True), standalone_mode=False)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.reference(), "run `make reference`"


def test_every_setting_is_in_the_reference():
    schema = Dataset.model_json_schema()
    keys = {key for section in [schema, *schema["$defs"].values()] for key in section["properties"]}
    assert keys - set(re.findall(r"^- \[?`(\w+)`", reference.reference(), re.M)) == set()
