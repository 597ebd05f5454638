"""A status as lines of text."""

from salvage.core.display import moment, number
from salvage.store.status import ServedModel, Status
from salvage.wording import counted, metric_name, metric_value, model_name


def describe_status(status: Status) -> list[str]:
    count = len(status.problems)
    lines = [f"{status.dataset}: {counted(count, 'open problem') if count else 'no open problem'}"]
    for problem in status.problems:
        lines.append(f"  {problem.severity.capitalize()} since {moment(problem.since)}: {problem.cause}")
        lines.append(f"    {problem.fix}")
        if problem.setting:
            lines.append(f"    {problem.setting}")
    if status.model:
        lines.append(f"  {_describe_model(status.model)}")
    for kind in "prepare", "train", "score":
        run = status.last_run(kind)
        if run:
            lines.append(f"  Last {kind} run: {run.state.label}, {moment(run.started)}")
    if not status.runs and not status.problems:
        lines.append("  It has not run yet.")
    return lines


def _describe_model(model: ServedModel) -> str:
    live = "no labels have arrived for its scores"
    if model.live_score is not None:
        live = f"{number(metric_value(model.metric, model.live_score))} live, on {counted(model.live_rows, 'row')}"
        if model.is_live_pooled:
            live += " scored by it or the models before it"
    return (
        f"Model in service: {model_name(model.name)} ({model.id}), trained {moment(model.trained)}. "
        f"{metric_name(model.metric)}: {number(metric_value(model.metric, model.validated_score))} validated; {live}"
    )
