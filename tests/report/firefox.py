"""Headless Firefox, through geckodriver's WebDriver interface. Playwright can drive only its own build of Firefox."""

from contextlib import contextmanager, suppress

import httpx

from scripts.local_airflow import background, free_port, wait_for
from tests.cluster.stores import program

# It looks up no name, and reports to nobody.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "extensions.update.enabled": False,
}
ENTER = "\ue007"
ARROW_RIGHT = "\ue014"


class Firefox:
    def __init__(self, client, session):
        self.client = client
        self.session = session

    def command(self, path, **body):
        response = self.client.post(f"/session/{self.session}/{path}", json=body)
        assert response.is_success, response.text
        return response.json()["value"]

    def open(self, url):
        self.command("url", url=url)

    def evaluate(self, expression):
        return self.command("execute/sync", script=f"return {expression}", args=[])

    def find(self, selector):
        """Wait for the element, and return its reference."""
        return self.command("element", using="css selector", value=selector)

    def act(self, selector, action, **body):
        (element,) = self.find(selector).values()
        self.command(f"element/{element}/{action}", **body)

    def text(self, selector):
        return self.command("execute/sync", script="return arguments[0].textContent", args=[self.find(selector)])


@contextmanager
def firefox(folder):
    port = free_port()
    driver = [program("geckodriver"), "--host", "127.0.0.1", "--port", port, "--websocket-port", free_port()]
    options = {"binary": program("firefox-esr"), "args": ["-headless"], "prefs": PREFERENCES}
    capabilities = {"alwaysMatch": {"moz:firefoxOptions": options, "timeouts": {"implicit": 60_000}}}
    with (
        background([*driver, "--profile-root", folder], folder / "geckodriver.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=180) as client,
    ):

        def answers():
            with suppress(httpx.TransportError):
                return client.get("/status").is_success

        wait_for(answers, "geckodriver", 60, every=0.1)
        started = client.post("/session", json={"capabilities": capabilities})
        assert started.is_success, started.text
        session = started.json()["value"]["sessionId"]
        try:
            yield Firefox(client, session)
        finally:
            client.delete(f"/session/{session}")
