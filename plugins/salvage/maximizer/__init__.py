"""Finding the largest fully observed sub-sets of a mask. It knows no files, and loads numba only when a kernel runs.

From the outside in:

- `frontier` is the public result, and `greedy` is the published algorithm that the search starts from.
- `frontier_search` runs one `solver` for the frontier, and another for weights.
- `problem` is what a solver searches: the mask with equal rows (`merged_rows`) and equal columns merged.
- `strategy` spends a budget of work on `branch_and_bound`, `local_search`, `relaxation`, `transposed` and `bounds`,
  and where those leave wide gaps, on `semidefinite`, which `mixing` fits.
"""

from salvage.maximizer.frontier import Frontier, best_weighted, maximize, search
from salvage.maximizer.quota import Quota, quotas
from salvage.maximizer.relevance import information_weights
from salvage.maximizer.repair import Repair, repairs
from salvage.maximizer.subset import Subset

__all__ = [
    "Frontier",
    "Quota",
    "Repair",
    "Subset",
    "best_weighted",
    "information_weights",
    "maximize",
    "quotas",
    "repairs",
    "search",
]
