"""An ensemble of models that each learn from the complete rows of one sub-set."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from salvage.core.mask import Bits, count, pack, unpack
from salvage.core.tables import Flags
from salvage.maximizer import information_weights
from salvage.training.features import Matrix
from salvage.training.learners import FitError, Learner
from salvage.training.predictor import Blend, Gaps, Member, Predictor, lacking_shares

Columns = NDArray[np.intp]
FOLDS = 3
_SEARCHED_SUBSETS = 8
_WIDEST_SEARCHED, _WIDEST_GIVEN = 100, 500
_FEWEST_ROWS = 20
_SEARCH_ROWS = 5_000
_BLEND_VOTES = 20_000
_PENALTY = 5.0


def fit_ensembles(
    learner: Learner, raw: Matrix, filled: Matrix, target: Matrix, folds: Matrix, given: dict[str, Columns], live: Flags
) -> tuple[Predictor, Predictor]:
    """The same members blended twice: to answer only rows they are complete for, and to answer filled rows too.

    No member sees a filled cell. Only the second blend's few weights are tuned on them.
    """
    observed, random = ~np.isnan(raw), np.random.default_rng(0)
    information = _information(raw, target)
    sample = observed[random.permutation(len(raw))[:_SEARCH_ROWS]]
    found = _cover(sample & live, information, len(raw) / len(sample), random)
    subsets = {tuple(columns): f"member_{at + 1}" for at, columns in enumerate(found)}
    subsets |= {tuple(_best(columns, information, _WIDEST_GIVEN)): name for name, columns in given.items()}

    def fit(name: str, columns: Columns, allowed: Flags) -> Member:
        rows = np.flatnonzero(allowed & observed[:, columns].all(axis=1))
        estimator = learner.fit(raw[np.ix_(rows, columns)], target[rows], columns)
        return Member(name, columns, estimator, len(rows), information[columns] / information[columns].sum())

    # Each member votes on rows that it has not learnt from. In a long table, some of one fold are enough.
    tested = np.lexsort((random.random(len(raw)), folds))[: _BLEND_VOTES // max(2, learner.classes)]
    members, votes = [], []
    for key, name in subsets.items():
        columns, vote = np.array(key, np.intp), np.empty((len(tested), max(1, learner.classes)))
        with suppress(FitError):
            for fold in np.unique(folds[tested]):
                values = filled[np.ix_(tested[folds[tested] == fold], columns)]
                vote[folds[tested] == fold] = fit(name, columns, folds != fold).vote(values, learner.classes)
            members.append(fit(name, columns, np.ones(len(raw), bool)))
            votes.append(vote)
    if not members:
        raise FitError("no sub-set has enough rows to weigh it against the others")
    worth = [_worth(information[member.columns].sum(), member.rows) for member in members]
    start = Blend(np.log(worth), _PENALTY, _center(target, learner.classes), 1.0)
    lacking, stacked = lacking_shares(members, ~observed[tested]), np.stack(votes, axis=1)

    def blended(gaps: Gaps, rows: Flags) -> Predictor:
        blend = _tune(start, gaps, lacking[rows], stacked[rows], target[tested][rows]) if rows.any() else start
        return Predictor(members, learner.classes, gaps, blend)

    return blended("avoided", (lacking == 0).any(axis=1)), blended("filled", np.ones(len(tested), bool))


def _information(raw: Matrix, target: Matrix) -> Matrix:
    found = information_weights({at: pa.array(column) for at, column in enumerate(raw.T)}, pa.array(target))
    information = np.array(list(found.values()))
    # A column that says nothing alone may still say something with others.
    information += 0.1 * information[information > 0].mean() if information.any() else 1
    return information / information.sum()


def _best(columns: Columns, information: Matrix, most: int) -> Columns:
    """A member is fitted four times, and thousands of weak columns only make it slow and complete for fewer rows."""
    return columns[np.sort(np.argsort(-information[columns], kind="stable")[:most])]


def _worth(information: float, rows: float) -> float:
    """More rows help a model much while they are few, and then no longer."""
    return information * rows / (rows + 100)


def _cover(observed: Flags, information: Matrix, rows_each: float, random: np.random.Generator) -> list[Columns]:
    """Add sub-sets one by one, each the one that most raises what the rows' best members are worth.

    Sub-sets that are large in cells share their rows, which leaves the other rows to a poor model or to none.
    """
    bits, served, chosen = pack(np.ascontiguousarray(observed.T)), np.zeros(len(observed)), dict[bytes, Columns]()
    known = observed @ information
    for _ in range(_SEARCHED_SUBSETS):
        unserved = np.maximum(known - served, 0) + 1e-9
        seeds = observed[random.choice(len(observed), 5, p=unserved / unserved.sum())]
        best_gain, best = 0.0, None
        for allowed in (observed.any(axis=0), *seeds):
            jittered = information * random.lognormal(0, 0.5, len(information)) * allowed
            for columns, complete in _chain(bits, jittered, len(observed)):
                rows = unpack(complete, len(observed))
                worth = _worth(information[columns].sum(), rows.sum() * rows_each)
                gain = np.maximum(worth - served[rows], 0).sum() + 1e-3 * worth * rows.sum()
                if gain > best_gain and columns.tobytes() not in chosen:
                    best_gain, best = gain, (columns, rows, worth)
        if best:
            columns, rows, worth = best
            chosen[columns.tobytes()], served[rows] = columns, np.maximum(served[rows], worth)
    return list(chosen.values())


def _chain(bits: Bits, information: Matrix, rows: int) -> Iterator[tuple[Columns, Bits]]:
    """Ever wider sub-sets, each with the column that brings the most information for the rows it costs."""
    pool = _best(np.flatnonzero(information), information, _WIDEST_SEARCHED)
    complete, is_in = pack(np.ones(rows, bool)), np.zeros(len(pool), bool)
    while not is_in.all():
        cost = count(complete & ~bits[pool]) + 0.02 * count(complete)
        complete = complete & bits[pool[np.argmax(np.where(is_in, 0, information[pool] / cost))]]
        if count(complete) < _FEWEST_ROWS:
            return
        is_in = count(complete & ~bits[pool]) == 0
        yield pool[is_in], complete


def _center(target: Matrix, classes: int) -> Matrix:
    """The vote of a model that knows nothing."""
    if not classes:
        return target.mean(keepdims=True)
    return np.log((np.bincount(target.astype(int), minlength=classes) + 0.1) / len(target))


def _tune(start: Blend, gaps: Gaps, lacking: Matrix, votes: Matrix, target: Matrix) -> Blend:
    """The likeliest blend near the start, so that a few rows move it little."""

    lacking, votes = np.asfortranarray(lacking), np.asfortranarray(votes)  # numpy is slow along short rows

    def moved(step: Matrix) -> Blend:
        penalty, scale = (start.penalty, start.scale) * np.exp(step[:2])
        return replace(start, strengths=start.strengths + step[2:], penalty=float(penalty), scale=float(scale))

    def loss(step: Matrix) -> float:
        blend = moved(step)
        answers = blend.combine(np.einsum("rm,rmc->rc", blend.weights(lacking, gaps), votes))
        if answers.shape[1] > 1:
            misfit = -log_softmax(answers, axis=1)[np.arange(len(target)), target.astype(int)].mean()
        else:
            misfit = np.log(np.mean((answers[:, 0] - target) ** 2) / (target.var() or 1) + 1e-12) / 2
        return len(target) * misfit + step @ step / 2

    steps = 2 + len(start.strengths)
    return moved(minimize(loss, np.zeros(steps), bounds=[(-10, 10)] * steps, options={"maxiter": 25}).x)
