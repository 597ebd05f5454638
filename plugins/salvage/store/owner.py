"""An output folder belongs to one Dataset, or one Dataset's rows would be scored by another's model."""

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.store.manifest import Manifest, Versioned

_FILE = "owner.json"
_UNNAMED_IN_FORMAT_1 = "dataset"


class Owner(Versioned):
    name: str


def claim_output(root: Location, name: str) -> None:
    """Record that the folder belongs to the Dataset of this name, unless it belongs to another."""
    owner = owner_of(root)
    if owner is None:
        (root / _FILE).create(Owner(name=name).to_bytes())
        owner = owner_of(root)  # another Dataset may have been first
    if owner != name:
        raise InputError(
            f"{root} belongs to the Dataset {owner!r}, not to {name!r}. Give this one an output of its own; "
            f"or, if it is the same Dataset, set `name: {owner}`"
        )


def require_unclaimed(root: Location) -> None:
    """Bare files on the command line may share a folder with each other, but not with a Dataset."""
    owner = owner_of(root)
    if owner is not None:
        raise InputError(f"{root} belongs to the Dataset {owner!r}; run its YAML file, or name another output folder")


def owner_of(root: Location) -> str | None:
    owner = Owner.find(root / _FILE)
    if owner:
        return owner.name
    # Format 1 records no owner, so the Dataset of the newest run is taken for it.
    newest = Manifest.find(Manifest.location(root))
    if newest is None or newest.format > 1 or newest.dataset == _UNNAMED_IN_FORMAT_1:
        return None
    (root / _FILE).create(Owner(name=newest.dataset).to_bytes())
    return newest.dataset
