"""AutoGluon on the folds that benchmarks.models wrote. It runs in an environment of its own, as it pins its libraries.

python fit_autogluon.py FOLDER...
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

TREE_FAMILIES = {"GBM": {}, "CAT": {}, "XGB": {}, "RF": {}, "XT": {}}
SECONDS = 15

for folder in map(Path, sys.argv[1:]):
    past = pd.read_parquet(folder / "past.parquet").dropna(subset="target")
    is_binary = past["target"].nunique() == 2
    start = time.perf_counter()
    predictor = TabularPredictor(
        label="target",
        problem_type="binary" if is_binary else "regression",
        eval_metric="roc_auc" if is_binary else "root_mean_squared_error",
        path=str(folder / "autogluon"),
        verbosity=0,
    )
    predictor.fit(past, hyperparameters=TREE_FAMILIES, time_limit=SECONDS, refit_full=True, set_best_to_refit_full=True)
    seconds = time.perf_counter() - start
    new = pd.read_parquet(folder / "new.parquet")
    answers = predictor.predict_proba(new)[1] if is_binary else predictor.predict(new)
    (folder / "answers.json").write_text(json.dumps({"answers": answers.tolist(), "seconds": seconds}))
