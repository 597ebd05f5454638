"""What training found, in a few lines for a task log, a terminal or an approval request."""

from salvage.store.training_records import Decision, ImputerFit, Leaderboard, Promotion, TrainingPlan
from salvage.wording import counted, some


def planned(plan: TrainingPlan) -> list[str]:
    lines = [
        f"Training {plan.estimator} on {plan.training_rows:,} rows of run {plan.run}",
        f"  Validated on {plan.reporting_rows:,} rows, in {plan.folds} {plan.split}",
    ]
    if plan.dead:
        lines.append(f"  Dead in the newest rows, so left out of the model: {some(plan.dead)}")
    if plan.left_out:
        lines.append(f"  Left out, as dates or empty in the labelled rows: {some(plan.left_out)}")
    return lines


def leaderboard(board: Leaderboard) -> list[str]:
    rows = [["candidate", "rows", "columns", f"{board.metric} (95% interval)", ""]]
    for entry in board.entries:
        remark = "chosen" if entry.name == board.chosen else entry.barred or ""
        score = str(entry.reporting) if entry.members else "-"
        rows.append([entry.name, f"{entry.rows:,}", f"{entry.columns:,}", score, remark])
    if board.guess.value is not None:
        rows.append(["guessing the average", "", "", f"{board.guess.value:.3g}", ""])
    lines = _aligned(rows)
    if board.members:
        weights = [f"{member.name} {member.weight:.0%}" for member in board.members if member.weight >= 0.005]
        lines.append(f"The ensemble blends {some(weights)}.")
    elif board.chosen:
        lines.append(f"Chose {board.chosen}: {board.reason}.")
    if board.trailing:
        lines.append(f"It reads trailing statistics of {some(board.trailing)}.")
    if board.corrected:
        lines.append("It corrects its predictions from the labels that are known by then.")
    alarms = board.alarms
    if alarms:
        positives = alarms.hits + alarms.misses
        lines.append(
            f"From a probability of {alarms.threshold:.3g}, it catches {alarms.hits:,} of {positives:,} "
            f"rows of {alarms.positive!r}, with {counted(alarms.false_alarms, 'false alarm')}."
        )
    return [*lines, *board.notes]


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
