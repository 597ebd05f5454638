"""The pages in a real Airflow, through a real browser.

It has the FAB auth manager and a base URL with a path, and the dataset `plant` has its output in an object store.
"""

import json
import re
import shutil
import subprocess
import sys
from secrets import token_hex
from urllib.parse import quote

import httpx
import jwt
import pytest
from playwright.sync_api import expect

from deploy.configure import configure
from scripts.local_airflow import PROJECT, LocalAirflow, wait_for
from tests.cluster.stores import object_store
from tests.report.browsing import chromium, is_dark, picture, watched_page
from tests.report.firefox import ENTER, firefox
from tests.report.reading import text_of

server = pytest.mark.server
JWT_SECRET = token_hex(32)
PREFIX = "/works/airflow"
DAGS = {
    "prepare": "SalvageTaskGroup(dataset=f'{HOME}/include/datasets/plant.yaml', fan_out=False)",
    "lines": "for name, rows in ('east', 1), ('west', 5000): SalvageTaskGroup(name, fan_out=False, dataset={"
    "'name': name, 'source': f'{HOME}/plant.parquet', 'guards': {'min_rows': rows}})",
    "unrelated": "EmptyOperator(task_id='nothing')",
    "killed": "PublishOperator(task_id='publish', run=Fragile(task_id='ingest', retries=0, dataset={"
    "'name': 'fragile', 'source': f'{HOME}/small.parquet', 'top_k': 1}).output)",
    "approval": "plan = PlanTrainingOperator(task_id='plan'); "
    "run = CompareModelsOperator(task_id='compare', run=XComArg(plan, 'salvage_attempt')).output; "
    "ApproveModelOperator(task_id='approve', run=run) >> PromoteModelOperator(task_id='promote', run=run)",
}
DAG_FILE = """
import os, signal
from airflow.configuration import AIRFLOW_HOME as HOME
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, XComArg
from salvage import IngestOperator, PublishOperator, SalvageTaskGroup
from salvage.airflow.training import *

class Fragile(IngestOperator):
    def work(self, context):
        result = super().work(context)
        if not os.path.exists(f"{{HOME}}/mended"):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

with DAG({name!r}, params={{"dataset": ""}}) as dag:
    {tasks}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("pages")
    secrets = tmp_path_factory.mktemp("secrets")
    shutil.copytree(PROJECT / "dags", home / "dags")
    for name, tasks in DAGS.items():
        (home / "dags" / f"{name}.py").write_text(DAG_FILE.format(name=name, tasks=tasks))
    with object_store(secrets, home / "s3") as store:
        configure(secrets, s3=store.url)
        store.start()
        site = LocalAirflow(
            home,
            prefix=PREFIX,
            core__dags_folder=home / "dags",
            core__auth_manager="airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            api_auth__jwt_secret=JWT_SECRET,
            fab__auth_rate_limited=False,
        )
        site.env["AIRFLOW_CONN_S3"] = json.dumps(json.loads((secrets / "connections.json").read_text())["s3"])
        site.cli("db", "migrate")
        history = [sys.executable, PROJECT / "tests/report/airflow_history.py", site.login["password"]]
        subprocess.run(history, env=site.env, check=True)
        with site.running("scheduler"):
            yield site


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def logged_in(site, browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{site.url}/auth/login/")
        page.fill("#username", site.login["username"])
        page.fill("#password", site.login["password"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="Salvage", exact=True)).to_be_visible()
        return context.storage_state()


@pytest.fixture
def page(site, browser, logged_in):
    with watched_page(browser, f"{site.url}/", storage_state=logged_in) as page:
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture(scope="module")
def guest(site):
    with httpx.Client(base_url=site.url, trust_env=False, timeout=120) as client:
        token = client.post("/auth/token", json=site.login | {"username": "guest"}).json()["access_token"]
        client.headers["Authorization"] = f"Bearer {token}"
        yield client


def read(site, path=""):
    """The text of a page, as the admin sees it."""
    answer = httpx.get(f"{site.url}/salvage/{path}", headers=site.headers, trust_env=False, timeout=120)
    return text_of(answer.raise_for_status().text)


def card(site, name):
    """What the overview says of one dataset."""
    page = httpx.get(f"{site.url}/salvage/", headers=site.headers, trust_env=False, timeout=120).text
    return next(text_of(section) for section in page.split("<section")[1:] if f">{name}</a></h2>" in section)


def last_run(site, dag_id):
    """Those that the watcher started stay queued, and are left out."""
    runs = [run for run in site.runs(dag_id) if not (run["conf"] or {}).get("settled_only")]
    return f"dags/{dag_id}/runs/{quote(runs[-1]['dag_run_id'], safe='')}"


def shown(page):
    frame = page.frame_locator("iframe[title=Salvage]")
    expect(frame.locator("body[data-ready]")).to_be_visible()
    return frame


def open_tab(page, site, dag_id):
    page.goto(f"{site.url}/{last_run(site, dag_id)}/plugin/salvage")
    return shown(page)


def test_the_plugin_loads_no_page_and_no_data_library():
    code = "import sys, salvage.airflow.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"salvage.airflow.pages", "salvage.report", "pyarrow", "pandas"} & set(loaded)


@server
def test_the_tab_shows_the_run_and_its_controls_work(page, site):
    page.goto(f"{site.url}/{last_run(site, 'prepare')}")
    page.locator("a[href$='/plugin/salvage']").click()
    report = shown(page)
    expect(report.locator("h1")).to_contain_text("Salvaged")
    expect(report.locator("#changes")).to_contain_text("600 → 900")
    before = picture(report.locator("#map canvas"))
    report.get_by_text("Greedy order").click()
    assert picture(report.locator("#map canvas")) != before
    report.get_by_label("Search sensors").fill("lab_")
    expect(report.locator("#sensors tbody tr")).to_have_count(2)


@server
def test_the_tab_follows_airflows_theme_and_not_the_systems(page, site):
    page.emulate_media(color_scheme="light")
    page.add_init_script("localStorage.setItem('theme', 'dark')")
    report = open_tab(page, site, "prepare")
    assert is_dark(report)
    page.evaluate("dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue: 'light'}))")
    expect(page.locator("html")).to_have_class(re.compile("light"))
    assert not is_dark(report)


@server
def test_a_failed_task_links_to_the_page_that_says_why(page, site):
    page.goto(f"{site.url}/{last_run(site, 'lines')}/tasks/west.publish/details")
    page.get_by_role("link", name="Salvage report").click()
    report = shown(page)
    expect(report.locator("h1")).to_contain_text("A guard failed")
    expect(report.locator("#alerts")).to_contain_text(re.compile(r"5,000.*900", re.DOTALL))
    report.get_by_role("link", name="east: prepare").click()
    expect(report.locator("h1")).to_contain_text("Salvaged")
    shown(page).get_by_role("link", name="Log of west.publish").click()
    expect(page).to_have_url(f"{site.url}/{last_run(site, 'lines')}/tasks/west.publish")
    expect(page.locator("iframe[title=Salvage]")).to_have_count(0)


@server
def test_a_mistyped_name_in_the_form_is_explained_on_the_tab(site):
    run_id = next(run["dag_run_id"] for run in site.runs("salvage_prepare") if run["conf"]["dataset"] == "plnat")
    assert "the nearest is 'plant'" in read(site, f"dags/salvage_prepare/runs/{quote(run_id, safe='')}")


@server
@pytest.mark.parametrize(
    ("dag_id", "verdict"),
    [
        ("salvage_train", "Promoted"),
        ("salvage_score", "Scored 900 new rows"),
        ("unrelated", "no report here"),
        ("salvage_watch", "3 need attention"),
    ],
)
def test_other_kinds_of_run(page, site, dag_id, verdict):
    expect(open_tab(page, site, dag_id).locator("h1")).to_contain_text(verdict)


@server
def test_the_overview_lists_problems_first_and_leads_to_the_dataset_and_its_runs(page, site):
    page.goto(f"{site.url}/")
    page.get_by_role("link", name="Salvage", exact=True).click()
    overview = shown(page)
    expect(overview.locator("h2")).to_have_text(["astray", "typo", "west", "east", "expires", "plant", "waits"])
    causes = ["There is no file in", "nearest is 'source'", "A guard failed"]
    expect(overview.locator(".problems")).to_contain_text(causes)
    overview.get_by_role("link", name="plant", exact=True).click()
    expect(overview.locator("header")).to_contain_text("Model in service")
    expect(overview.locator("#review .plot")).to_be_visible()
    overview.locator(".runs").first.locator("a").last.click()
    expect(overview.locator("main")).to_contain_text("34 columns × 600 rows")
    overview.get_by_role("link", name="All datasets").click()
    expect(overview.locator("h1")).to_have_text("7 datasets, of which 3 need attention.")


@server
def test_firefox_shows_the_tab_and_follows_its_link_to_the_dag_run(site, tmp_path):
    with firefox(tmp_path) as browser:
        browser.open(f"{site.url}/auth/login/")
        browser.act("#username", "value", text=site.login["username"])
        browser.act("#password", "value", text=site.login["password"] + ENTER)
        browser.find("a[href$='salvage-overview']")
        run = f"{site.url}/{last_run(site, 'prepare')}"
        browser.open(f"{run}/plugin/salvage")
        browser.command("frame", id=browser.find("iframe[title=Salvage]"))
        assert "Salvaged" in browser.text("body[data-ready] h1")
        browser.evaluate("void setTimeout(() => document.querySelector('[data-airflow]').click(), 500)")
        browser.command("frame", id=None)
        wait_for(lambda: browser.evaluate("location.href") == run, "the DAG run", 60, every=0.2)


@server
def test_a_missing_or_expired_login_gets_a_page_that_says_so(site):
    for path in "", last_run(site, "prepare"):
        answer = httpx.get(f"{site.url}/salvage/{path}", trust_env=False)
        assert answer.status_code == 401
        assert "Log in to Airflow again" in text_of(answer.text)
    token = site.headers["Authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, options={"verify_signature": False})
    expired = jwt.encode(claims | {"exp": claims["iat"] - 3600}, JWT_SECRET, jwt.get_unverified_header(token)["alg"])
    answer = httpx.get(f"{site.url}/salvage/", cookies={"_token": expired}, trust_env=False)
    assert answer.status_code == 401
    assert "Your login has expired" in text_of(answer.text)


@server
def test_a_user_sees_only_the_dags_that_they_may_read(site, guest):
    from salvage.airflow.known_datasets import dataset_id

    assert guest.get(f"/salvage/{last_run(site, 'prepare')}").status_code == 403
    assert "A guard failed" in guest.get(f"/salvage/{last_run(site, 'lines')}").text
    assert re.findall(r"(\w+)</a></h2>", guest.get("/salvage/").text) == ["west", "east"]
    assert guest.get(f"/salvage/datasets/{dataset_id('s3://probe/plant')}").status_code == 404


@server
def test_a_request_cannot_name_another_runs_attempt_or_a_file(site, guest):
    other = site.xcom("prepare", site.runs("prepare")[-1]["dag_run_id"], "salvage.ingest", "salvage_attempt")
    for attempt in other["attempt"], "../plant/manifest.json":
        answer = guest.get(f"/salvage/{last_run(site, 'lines')}", params={"attempt": attempt})
        assert "There is no report here" in answer.text


@server
def test_an_edited_xcom_does_not_show_another_dags_attempt(page, site):
    other = site.xcom("prepare", site.runs("prepare")[-1]["dag_run_id"], "salvage.ingest", "salvage_attempt")
    run = site.api("POST", "dags/unrelated/dagRuns", {"logical_date": None, "dag_run_id": "edited"})["dag_run_id"]
    entry = {"key": "salvage_attempt", "value": other}
    site.api("POST", f"dags/unrelated/dagRuns/{run}/taskInstances/nothing/xcomEntries", entry)
    expect(open_tab(page, site, "unrelated").locator("h1")).to_contain_text("was not found")


@server
def test_a_killed_task_is_a_problem_until_it_is_cleared_and_succeeds(site):
    run_id = site.trigger("killed")
    assert site.finish("killed", run_id) == "failed"
    assert "It stopped after the ingest stage" in read(site, last_run(site, "killed"))
    assert "Log of ingest" in read(site, last_run(site, "killed"))
    assert "it was killed" in card(site, "fragile")

    (site.home / "mended").touch()
    site.api("POST", f"dags/killed/dagRuns/{quote(run_id, safe='')}/clear", {"dry_run": False})
    assert "it was killed" in card(site, "fragile")
    wait_for(lambda: site.runs("killed")[-1]["state"] == "success", "the cleared run")
    assert "No open problem" in card(site, "fragile")
    assert "Salvaged" in read(site, last_run(site, "killed"))


@server
def test_a_waiting_approval_needs_attention_and_one_that_timed_out_says_so(page, site):
    expiring = site.trigger("approval", dataset="expires")
    site.trigger("approval", dataset="waits")
    assert site.finish("approval", expiring) == "success"
    assert "nobody approved it in time" in read(site, f"dags/approval/runs/{quote(expiring, safe='')}").lower()
    assert "Not promoted" in card(site, "expires")
    assert "waits for approval" not in card(site, "expires")

    requests = last_run(site, "approval").replace("/runs/", "/dagRuns/") + "/hitlDetails"
    wait_for(lambda: site.api("GET", requests)["hitl_details"], "the request for approval")
    assert "waits for approval" in card(site, "waits")
    open_tab(page, site, "approval").get_by_role("link", name="Approve or reject").click()
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_visible()
    report = page.get_by_role("link", name="full report").evaluate("link => link.href")
    assert report == f"{site.url}/{last_run(site, 'approval')}/plugin/salvage"
