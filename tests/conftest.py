import os
import shutil
import tempfile
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from tqdm import tqdm

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Great Expectations takes tqdm's lock, which forked processes share by default. The fault tests kill theirs at random
# moments, and one that died holding the lock would stop this process for good.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def pytest_configure(config):
    # Airflow reads its settings on import, and must never see those of a real installation.
    for key in [key for key in os.environ if key.startswith("AIRFLOW")]:
        del os.environ[key]
    home = tempfile.mkdtemp(prefix="salvage-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ |= {"AIRFLOW_HOME": home, "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    os.environ["AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY"] = "0"
    os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    # Tests run side by side, where the idle threads of numerical libraries would spin against each other.
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def shared():
    """The folder of public tables and exports that lies beside the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the real data sets are not part of the repository, and ../shared is absent")
    return folder


@pytest.fixture
def plant_file(tmp_path):
    from salvage.sample import plant

    pq.write_table(plant(1000), tmp_path / "plant.parquet")
    return tmp_path / "plant.parquet"
