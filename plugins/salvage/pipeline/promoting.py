"""Putting a trained model in service. The learners take a second to import, so only a comparison loads them."""

from threadpoolctl import threadpool_limits

from salvage.errors import InputError
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.training_records import Cause, Decision, ModelCard, TrainingRequest


def decide(attempt: Attempt, number: int) -> Decision:
    """Judge the new model by itself, and against the one that this entry of the history put in service."""
    from salvage.training import promotion
    from salvage.training.data import TrainingData

    data = TrainingData.of(attempt)
    card = attempt.load(ModelCard)
    current = registry.ledger(attempt.root).read(number).model if number else None
    refusal = promotion.refusal(data, card)
    if attempt.load(TrainingRequest).force and (current or refusal):
        reason = f"it was forced, although {refusal.reason}" if refusal else "it was forced"
        return Decision(outcome="proposed", reason=reason, current=current)
    if refusal:
        return refusal.model_copy(update={"current": current})
    try:
        with threadpool_limits(1):  # as in the rest of training
            return promotion.challenge(data, card, registry.in_service(attempt.root, number))
    except InputError as error:
        raise InputError(f"cannot compare with the model in service: {error}; or train with force") from None


def awaits_approval(attempt: Attempt) -> bool:
    decision = attempt.load(Decision)
    return attempt.dataset.training.approval and decision.outcome == "proposed" and not decision.approved_by


def approve(attempt: Attempt, user: str) -> None:
    """Approve the proposed model. That also ends the hold of a rollback."""
    attempt.save(attempt.load(Decision).model_copy(update={"approved_by": user}))


def promote(attempt: Attempt) -> Decision:
    """Put the proposed model in service. If another got there since the comparison, it is judged against that one."""
    ended = ending(attempt)
    if ended:
        return ended
    if awaits_approval(attempt):
        return keep_current(attempt, "it needs approval, and has none")
    decision = attempt.load(Decision)
    card = attempt.load(ModelCard)
    with attempt.stage("promote"):
        entries = registry.history(attempt.root)
        while all(entry.model != card.id for entry in entries):
            is_held = bool(entries) and entries[-1].action == "rollback" and not attempt.load(TrainingRequest).force
            if (entries[-1].model if entries else None) != decision.current:
                # Whoever approved did not know of a rollback that came afterwards.
                approved_by = None if is_held else decision.approved_by
                decision = decide(attempt, len(entries)).model_copy(update={"approved_by": approved_by})
                if decision.outcome == "kept":
                    return end(attempt, decision)
            if is_held and not decision.approved_by:
                reason = (
                    f"the rollback of {entries[-1].at:%Y-%m-%d %H:%M} UTC holds until someone approves or forces a "
                    "promotion: `salvage train --approve`, `--force`, or the DAG's param `force`"
                )
                return keep_current(attempt, reason, "rollback")
            registry.add(attempt.root, card, decision, len(entries))
            entries = registry.history(attempt.root)
        return end(attempt, decision.model_copy(update={"outcome": "promoted"}))


def keep_current(attempt: Attempt, reason: str, cause: Cause = "approval") -> Decision:
    """End without a promotion."""
    proposal = attempt.find(Decision) or Decision(outcome="kept", reason=reason)
    kept = proposal.model_copy(update={"outcome": "kept", "reason": reason, "cause": cause})
    return ending(attempt) or end(attempt, kept)


def ending(attempt: Attempt) -> Decision | None:
    """Return the decision, once it is final."""
    decision = attempt.find(Decision)
    return decision if decision and decision.outcome != "proposed" else None


def end(attempt: Attempt, decision: Decision) -> Decision:
    attempt.save(decision)
    (attempt.folder / "work").remove()
    return decision
