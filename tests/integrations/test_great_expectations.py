"""Guard results in the user's own project."""

import subprocess
import sys

import pyarrow as pa
import pytest

import salvage

REBUILD = "import great_expectations as gx; gx.get_context(mode='file', project_root_dir='.').build_data_docs()"


@pytest.fixture
def project(tmp_path):
    import great_expectations as gx

    (tmp_path / "quality").mkdir()
    gx.get_context(mode="file", project_root_dir=tmp_path / "quality")
    return tmp_path / "quality"


def pages(project):
    site = project / "gx/uncommitted/data_docs/local_site"
    index = (site / "index.html").read_text()
    found = {page.stem: page.read_text() for page in (site / "validations").rglob("*.html")}
    assert all(f"{name}.html" in index for name in found)
    return found


def test_the_data_docs_show_passed_guards_of_each_scope(project, trained):
    settings = {"export": {"great_expectations": str(project)}, "top_k": 1}
    trained.publish(trained.simulate(seed=1), **settings)
    trained.score(trained.simulate(30, start=1000).drop(["bad"]), **settings)
    found = pages(project)
    assert {"source", "sub-set-1", "scores"} <= {
        name.removeprefix(f"salvage-{trained.dataset().name}-") for name in found
    }
    assert not any("expect_" in page for page in found.values()), "each check must be put in words"


@pytest.mark.server
def test_a_failed_guard_is_shown_also_when_the_docs_are_rebuilt_without_salvage(project, plant):
    with pytest.raises(salvage.GuardError):
        plant.publish(
            plant.simulate(), name="mill", guards={"min_rows": 5000}, export={"great_expectations": str(project)}
        )
    first = pages(project)["salvage-mill-source"]
    subprocess.run([sys.executable, "-c", REBUILD], cwd=project, check=True)
    for page in first, pages(project)["salvage-mill-source"]:
        assert "Failed" in page
        assert "enough rows" in page


def test_a_columns_name_stays_text(project, plant):
    rows = plant.simulate().append_column("<img src=x> $flow", pa.nulls(400, pa.float64()))
    plant.publish(rows, name="mill", export={"great_expectations": str(project)})
    page = pages(project)["salvage-mill-source"]
    assert "img src=x" in page
    assert "<img src=x" not in page


def test_a_folder_without_a_project_is_refused_and_left_empty(plant, tmp_path):
    (tmp_path / "typo").mkdir()
    with pytest.raises(salvage.InputError, match=r"holds no great_expectations\.yml"):
        plant.publish(plant.simulate(), export={"great_expectations": str(tmp_path / "typo")})
    assert list((tmp_path / "typo").iterdir()) == []
