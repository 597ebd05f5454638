"""The public names, as a user in a notebook or an editor meets them."""

import doctest
import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import yaml
from typer.testing import CliRunner

import salvage
from salvage.cli import app
from salvage.sample import plant

PROJECT = Path(__file__).parents[1]
PLAIN = [name for name, module in salvage._MODULES.items() if ".airflow" not in module and "errors" not in module]
COLUMNS = ["time", "batch", "line", "reactor_temp", "steam_flow", "melt_pressure", "pump_vibration", "off_spec"]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The files that the examples name: the simulated plant, and the output folder `salvaged`."""
    folder = tmp_path_factory.mktemp("examples")
    rows = plant(1500).select(COLUMNS)
    pq.write_table(rows, folder / "plant.parquet")
    pyarrow.csv.write_csv(rows, folder / "plant.csv")
    output = folder / "salvaged"
    salvage.prepare(folder / "plant.parquet", output=output, time="time", id="batch", target="off_spec", top_k=1)
    salvage.train(output)
    salvage.score(folder / "plant.parquet", output=output)
    return folder


def run_examples(public):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(public, extraglobs={"salvage": salvage}):
        assert not runner.run(test).failed


@pytest.mark.parametrize("name", PLAIN)
def test_each_public_name_has_an_example_that_runs(name, examples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "copy"))
    public = getattr(salvage, name)
    assert ">>>" in inspect.getdoc(public)
    run_examples(public)


def test_a_models_examples_run_and_its_repr_is_short(examples, monkeypatch):
    monkeypatch.chdir(examples)
    model = salvage.load_model("salvaged")
    assert len(repr(model)) < 200
    run_examples(type(model))


def test_the_stub_has_the_names_that_exist():
    stub = (PROJECT / "plugins/salvage/__init__.pyi").read_text()
    assert {name: module for module, name in re.findall(r"from (\S+) import (\w+)", stub)} == salvage._MODULES


@pytest.mark.server
def test_mypy_knows_the_public_names(tmp_path):
    lines = [
        "import salvage",
        'mill = salvage.Dataset(source="mill.csv", time="Time", window="90d", guards={"min_rows": 5})',
        "rows: int = salvage.score(mill).rows",
        "salvage.prepair(mill)",
        "salvage.train(mill, forse=True)",
        "key: int = salvage.prepare(mill).run",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    found = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True).stdout
    assert re.findall(r"user.py:(\d+): error", found) == ["4", "5", "6"], found


def test_the_job_loads_no_tool_that_it_does_not_use(examples, tmp_path):
    shutil.copytree(examples, tmp_path / "copy")
    code = """
import sys, salvage
result = salvage.score("plant.parquet", output="salvaged")
assert len(repr(result)) < 300
print([name for name in ("airflow", "mlflow", "openlineage") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "copy", text=True) == "[]\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"taget": "x"}, "no setting 'taget'; the nearest is 'target'"),
        ({"guards": {"min_row": 5}}, "guards: there is no setting 'min_row'"),
        ({"training": {"held_out": 2}}, "training.held_out: "),
    ],
)
def test_a_bad_setting_is_a_salvage_error(settings, message):
    with pytest.raises(salvage.SalvageError, match=message):
        salvage.Dataset(source="a.csv", **settings)
    with pytest.raises(salvage.SalvageError, match=message):
        salvage.prepare("a.csv", output="out", **settings)


def test_a_table_in_place_of_a_dataset_is_refused_with_the_way_out():
    with pytest.raises(salvage.InputError, match="not a DataFrame; save the table as Parquet"):
        salvage.prepare(plant(10).to_pandas(), output="out")


def test_a_repr_shows_only_what_was_set():
    dataset = salvage.Dataset(name="mill", source="a.csv", time="t", window="90d", guards={"min_rows": 5})
    shown = {"name='mill'", "source='a.csv'", "time=['t']", "window='90d'", "guards=Guards(min_rows=5)"}
    assert set(repr(dataset).removeprefix("Dataset(")[:-1].split(", ")) == shown
    assert len(repr(dataset.updated(exclude=[f"sensor_{number}" for number in range(1000)]))) < 250


@pytest.fixture(scope="module")
def schema():
    return json.loads(CliRunner().invoke(app, ["schema"], catch_exceptions=False).stdout)


def test_every_setting_has_a_description(schema):
    sections = {"Dataset": schema} | schema["$defs"]
    settings = {f"{name}.{key}": about for name, part in sections.items() for key, about in part["properties"].items()}
    assert len(settings) > 80
    assert [key for key, about in settings.items() if not about.get("description")] == []


def test_the_schema_accepts_the_yaml_of_the_manual_and_refuses_mistakes(schema):
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    pages = "\n".join(page.read_text() for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")])
    texts = re.findall(r"^```yaml\n(.*?)^```", pages, re.M | re.S)
    texts += [file.read_text() for file in PROJECT.glob("*/datasets/*.yaml")]
    for text in texts:
        as_json = json.loads(json.dumps(yaml.safe_load(text), default=str))
        assert [f"{error.json_path}: {error.message}" for error in validator.iter_errors(as_json)] == []
    for mistake in {"taget": "x"}, {"window": "90 days"}, {"top_k": 0}, {"guards": {"min_row": 5}}:
        assert not validator.is_valid({"source": "a.csv"} | mistake)
