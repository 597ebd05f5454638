"""What a user of Polars and OptiMask would write. It is told Salvage's columns, so that both write the same rows."""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from optimask import OptiMask

source = Path(sys.argv[1])
out = Path(sys.argv[2])
manifest = json.loads((out / "manifest.json").read_text())
if source.suffix == ".parquet":
    frame = pl.read_parquet(source)
    values = frame[manifest["features"]].to_numpy()
else:
    frame = pl.read_csv(source)
    values = np.where(frame[manifest["features"]].select(pl.all().is_null()), np.float32("nan"), np.float32(0))
OptiMask().solve(values)
del values
for subset in manifest["subsets"]:
    frame[subset["columns"]].drop_nulls().write_parquet(out / f"polars-{subset['rank']}.parquet")
