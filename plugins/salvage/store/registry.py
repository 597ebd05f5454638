"""Stored models, and the history that says which one is in service."""

from datetime import UTC, datetime

from salvage.core.records import StoredFile
from salvage.core.storage import Location
from salvage.errors import InputError, unknown_name
from salvage.store.ledger import Ledger
from salvage.store.publishing import require_intact
from salvage.store.training_records import Decision, ModelCard, Promotion


def ledger(root: Location) -> Ledger[Promotion]:
    return Ledger(root / "models/history", Promotion)


def history(root: Location) -> list[Promotion]:
    """Return the promotions and rollbacks, oldest first."""
    return ledger(root).entries()


def card_file(root: Location, model: str) -> Location:
    return root / f"models/{model}/card.json"


def in_service(root: Location, number: int) -> ModelCard | None:
    """Return the model that this entry of the history put in service. Before the first there is none."""
    return ModelCard.load(card_file(root, ledger(root).read(number).model)) if number else None


def current(root: Location) -> ModelCard | None:
    return in_service(root, ledger(root).last())


def require_current(root: Location) -> ModelCard:
    card = current(root)
    if card is None:
        raise InputError(f"{root} holds no promoted model; run `salvage train` first")
    return card


def protected_runs(root: Location) -> set[str]:
    """Return the keys of the runs that promoted models came from."""
    return {promotion.run for promotion in history(root)}


def stored_files(root: Location) -> list[StoredFile]:
    cards = [ModelCard.load(card_file(root, model)) for model in dict.fromkeys(p.model for p in history(root))]
    return [file for card in cards for file in (card.file, card.trained_on)]


def add(root: Location, card: ModelCard, decision: Decision, after: int) -> None:
    """Copy a model out of its attempt and put it in service, unless the history has grown past entry `after`."""
    kept = card.model_copy(deep=True)
    folder = card_file(root, card.id).parent
    require_intact(root, [card.file, card.trained_on])
    for file in kept.file, kept.trained_on:
        source = root / file.path
        (folder / source.name).replace(root.fs.cat_file(source.path))
        file.path = (folder / source.name).relative_to(root)
    kept.save(card_file(root, card.id))
    folder.sync()
    why = decision.model_dump(include={"reason", "approved_by"})
    entry = Promotion(
        model=card.id, run=card.run, action="promote", at=datetime.now(UTC), fallback=after or None, **why
    )
    ledger(root).add(after + 1, entry)


def rollback(root: Location, to: str | None = None) -> Promotion:
    """Put back the model that the one in service replaced, or any that has been in service."""
    entries = history(root)
    numbers = {entry.model: number for number, entry in enumerate(entries, 1)}
    if to is not None and to not in numbers:
        raise InputError(f"in {root}, {unknown_name('promoted model', to, numbers)}")
    number = entries[-1].fallback if entries else None
    if to:
        number = numbers[to]
    if not number:
        raise InputError(f"{root} holds no earlier model to go back to")
    earlier = entries[number - 1]
    require_intact(root, [ModelCard.load(card_file(root, earlier.model)).file])
    changes = {"action": "rollback", "at": datetime.now(UTC), "reason": f"rolled back from {entries[-1].model}"}
    entry = earlier.model_copy(update=changes)
    if not ledger(root).add(len(entries) + 1, entry):
        raise InputError(f"the model in service in {root} changed just now; look at `salvage models` and try again")
    return entry
