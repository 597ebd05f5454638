"""A long history of hourly runs, made from copies of one real run."""

import re
from datetime import UTC, datetime, timedelta

from salvage.core.storage import digest
from salvage.pipeline import health, prepare
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest

RECORDS = ("request", "progress", "outcome", "headline")
"""Those of an attempt that retention and health read."""


def ready_to_publish(root, dataset, connections):
    attempt = Attempt.start(root, "prepare", dataset)
    prepare.ingest(attempt, connections)
    prepare.advance(attempt, "report")
    return attempt


def publish(attempt):
    """All that the task `publish` does once the stages have run."""
    manifest = prepare.publish(attempt)
    health.refresh_after(attempt, has_ended=False)
    return manifest


def add_hourly_runs(root, hours):
    """Copy the newest run and its attempt to each of these hours ago. The copies share its parts."""
    run = Manifest.of_run(root)
    paths = [f"attempts/{run.attempt}/{name}.json" for name in RECORDS]
    paths += [f"runs/{run.key}/manifest.json", *(file.path for file in run.files if file.path.startswith("runs/"))]
    originals = {path: (root / path).read() for path in paths}
    copies = {}
    for hour in hours:
        time = datetime.now(UTC) - timedelta(hours=hour)
        key = digest(str(time))[:20]
        attempt = f"{time:%Y%m%dT%H%M%S%f}-prepare-{key[:12]}"
        for path, content in originals.items():
            if path.endswith(".json"):
                text = content.decode().replace(run.key, key).replace(run.attempt, attempt)
                content = re.sub('"published": ".*"', f'"published": "{time.isoformat()}"', text).encode()
            file = root / path.replace(run.key, key).replace(run.attempt, attempt)
            file.make_parents()
            copies[file.path] = content
    root.fs.pipe(copies)
