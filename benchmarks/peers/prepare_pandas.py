"""What a user of pandas and OptiMask would write. It is told Salvage's columns, so that both write the same rows."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from optimask import OptiMask

source = Path(sys.argv[1])
out = Path(sys.argv[2])
manifest = json.loads((out / "manifest.json").read_text())
if source.suffix == ".parquet":
    frame = pd.read_parquet(source)
    values = frame[manifest["features"]].to_numpy("float32")
else:
    frame = pd.read_csv(source)
    values = np.where(frame[manifest["features"]].isna(), np.float32("nan"), np.float32(0))
OptiMask().solve(values)
del values
for subset in manifest["subsets"]:
    frame[subset["columns"]].dropna().to_parquet(out / f"pandas-{subset['rank']}.parquet")
