import os
import re
import subprocess
import sys
from pathlib import Path

import salvage

KERNEL = """
from salvage.core.jit import kernel_unless_small
from loops.step import step

@kernel_unless_small(lambda work: work)
def run(work):
    return step(work)
"""
STEP = "from salvage.core.jit import helper\n\n@helper\ndef step(number):\n    return number + {added}\n"
SEARCH = """
import sys, numpy as np, salvage
for seed in range(5):
    values = np.where(np.random.default_rng(seed).random((40, 7)) < 0.15, np.nan, np.arange(40)[:, None] % 2)
    frontier = salvage.maximize(values, target=0, min_class_rows=8)
    print(salvage.greedy(values), frontier.rows, frontier.bound, frontier.top())
print("numba" in sys.modules)
"""
RECORD = """
import numba, salvage.core.jit as jit
dispatchers, original = set(), jit._compiled
jit._compiled = lambda function: dispatchers.add(original(function)) or original(function)
{work}
for each in dispatchers:
    for types in each.signatures:
        print(each.__module__ + "." + each.__name__, types, "compiled" if each.stats.cache_misses[types] else "cached")
"""
JOBS = """
import pyarrow as pa, pyarrow.parquet as pq, salvage, salvage.store.cuts as cuts
from salvage.sample import plant
cuts._MANY_FLOATS = cuts._LONG_COLUMN = 0
table = plant(1500)
pq.write_table(table.set_column(5, table.column_names[5], table[5].cast(pa.float32())), "plant.parquet")
roles = {"time": "time", "id": "batch", "group": "line", "target": "off_spec"}
dataset = salvage.Dataset(source="plant.parquet", output="out", **roles)
salvage.prepare(dataset), salvage.train(dataset, force=True), salvage.score(dataset)
"""


def python(code, folder, **environment):
    command = [sys.executable, "-B", "-W", "error::RuntimeWarning", "-c", code]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True).splitlines()


def write_package(folder, added):
    (folder / "loops").mkdir(exist_ok=True)
    (folder / "loops/kernel.py").write_text(KERNEL)
    os.utime(folder / "loops/kernel.py", (0, 0))
    (folder / "loops/step.py").write_text(STEP.format(added=added))


def test_small_searches_load_no_numba_and_give_the_same_answers(tmp_path):
    *interpreted, loaded = python(SEARCH, tmp_path)
    assert loaded == "False"
    assert python(f"import numba\n{SEARCH}", tmp_path) == [*interpreted, "True"]


def test_a_changed_helper_is_not_hidden_by_the_cache(tmp_path):
    for added in (1, 2):
        write_package(tmp_path, added)
        assert python("from loops.kernel import run; print(run(10**6))", tmp_path) == [str(10**6 + added)]
    assert list(tmp_path.rglob("*.nbi")) or "NUMBA_CACHE_DIR" in os.environ


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    write_package(tmp_path, 1)
    blocked = tmp_path / "loops/__pycache__"
    blocked.touch()  # a file in the folder's place stops even root
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python("from loops.kernel import run; print(run(10**6))", tmp_path, **places) == ["1000001"]


def test_no_job_needs_a_kernel_or_a_type_that_was_not_compiled_ahead(tmp_path):
    sources = [path.read_text() for path in Path(salvage.__file__).parent.rglob("*.py")]
    kernels = sum(len(re.findall(r"^@kernel", source, re.MULTILINE)) for source in sources)
    command = "from salvage.cli import app; app(['compile'], standalone_mode=False)"
    _, *compiled = python(RECORD.format(work=command), tmp_path)
    assert len({line.split()[0] for line in compiled}) == kernels

    used = python(RECORD.format(work=JOBS), tmp_path)
    assert {line.split(".")[1] for line in used} >= {"maximizer", "store", "training"}
    # Comparing signatures shows a gap even where an earlier test has filled the cache.
    assert {line.replace("compiled", "cached") for line in compiled} >= set(used)
