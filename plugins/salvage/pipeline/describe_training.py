"""What training found, in a few lines for a task log, a terminal or an approval request."""

from salvage.store.training_records import Decision, ImputerFit, Leaderboard, Promotion, TrainingPlan
from salvage.wording import some


def planned(plan: TrainingPlan) -> list[str]:
    lines = [
        f"Training {plan.estimator} on {plan.training_rows:,} rows of run {plan.run}",
        f"  Held out by {plan.split}: {plan.choosing_rows:,} rows to choose on, {plan.reporting_rows:,} to report on",
    ]
    lines += [f"  Dead in the newest rows, so judged as missing: {some(plan.dead)}"] * bool(plan.dead)
    return lines + [f"  Left out, as dates or empty in the training rows: {some(plan.left_out)}"] * bool(plan.left_out)


def leaderboard(board: Leaderboard) -> list[str]:
    rows = [["candidate", "rows", "columns", f"{board.metric} to choose", "to report (95% interval)", ""]]
    for entry in board.entries:
        scores = ["" if entry.choosing.value is None else f"{entry.choosing.value:.3g}", str(entry.reporting)]
        remark = "chosen" if entry.name == board.chosen else f"barred: {entry.barred}" if entry.barred else ""
        rows.append([entry.name, f"{entry.rows:,}", f"{entry.columns:,}", *(scores if entry.members else "--"), remark])
    verdict = [f"Chose {board.chosen}: {board.reason}."] if board.chosen else []
    return [*_aligned(rows), *verdict, *board.notes]


def imputation(fit: ImputerFit, worst: int = 5) -> list[str]:
    tried = sorted((column for column in fit.columns if column["error"] is not None), key=lambda c: -c["badness"])
    rows = [[str(c["name"]), c["method"], f"{c['error']:.3g}", f"{c['badness']:.0%}"] for c in tried[:worst]]
    heading = ["hardest to fill", "method", "error", "of the error of the mean"]
    useful = f"{sum(column['badness'] < 1 for column in tried):,} of {len(tried):,} columns"
    title = f"Imputation, checked by hiding cells of {fit.rows:,} rows, beats the mean in {useful}"
    return [title, *_aligned([heading, *rows])]


def decided(decision: Decision, model: str) -> list[str]:
    outcome = "Promoted nothing" if decision.outcome == "kept" else f"{decision.outcome.capitalize()} {model}"
    return [f"{outcome}: {decision.reason}"]


def promotion(entry: Promotion) -> str:
    approval = f", approved by {entry.approved_by}" if entry.approved_by else ""
    return f"{entry.at:%Y-%m-%d %H:%M} {entry.action} {entry.model} (run {entry.run}{approval}): {entry.reason}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
