"""Finds the largest fully observed sub-sets of a mask. It knows no files, and loads numba only when a kernel runs."""

from salvage.maximizer.frontier import Frontier, best_weighted, maximize, search
from salvage.maximizer.greedy_order import Greedy, greedy
from salvage.maximizer.quota import Quota, quotas
from salvage.maximizer.relevance import information_weights
from salvage.maximizer.repair import Repair, repairs
from salvage.maximizer.subset import Subset

__all__ = [
    "Frontier",
    "Greedy",
    "Quota",
    "Repair",
    "Subset",
    "best_weighted",
    "greedy",
    "information_weights",
    "maximize",
    "quotas",
    "repairs",
    "search",
]
