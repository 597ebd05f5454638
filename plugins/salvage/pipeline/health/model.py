"""The model in service, as the status shows it."""

from salvage.core.storage import Location
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.scoring_records import LiveAccuracy, PooledAccuracy
from salvage.store.status import ServedModel
from salvage.store.training_records import Leaderboard, ModelCard


def served_model(root: Location) -> ServedModel | None:
    ledger = registry.ledger(root)
    number = ledger.last()
    if not number:
        return None
    promotion = ledger.read(number)
    card = ModelCard.load(registry.card_file(root, promotion.model))
    live = LiveAccuracy.of(root).in_service(card)
    if live and live.metric != card.leaderboard.metric:
        live = None
    return ServedModel(
        id=card.id,
        name=card.candidate,
        trained=Attempt(root, card.id).started,
        in_service_since=promotion.at,
        metric=card.leaderboard.metric,
        validated_score=validated_score(card.leaderboard),
        live_score=live.recent.score.value if live else None,
        live_rows=live.recent.rows if live else 0,
        is_live_pooled=isinstance(live, PooledAccuracy),
    )


def validated_score(board: Leaderboard) -> float | None:
    return next((entry.reporting.value for entry in board.entries if entry.name == board.chosen), None)


def is_like_guessing(board: Leaderboard) -> bool:
    """Whether validation fails to show that the model beats guessing. A forced one can be in service even so."""
    return board.skill.value is not None and (board.skill.low or 0) <= 0
