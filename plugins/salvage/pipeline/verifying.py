"""Checking a whole output folder."""

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.store import registry, score_log
from salvage.store.manifest import Manifest
from salvage.store.publishing import faults, published_runs


def verify_output(root: Location) -> tuple[int, list[str]]:
    """Return how many files were checked, and what is wrong with them."""
    # In this order, a run that is published meanwhile cannot be seen in the mirror alone.
    mirror = Manifest.find(Manifest.location(root))
    runs = published_runs(root)
    if not runs and mirror is None:
        raise InputError(f"{root} holds no published run")
    run_files = [file for run in filter(None, [*runs, mirror]) for file in run.files]
    score_files = score_log.stored_files(root)
    files = {(file.path, file.checksum): file for file in [*run_files, *registry.stored_files(root), *score_files]}
    found = faults(root, files.values())
    if found:
        # A batch that was published meanwhile removes the files of the watermark that it replaces.
        replaced = {file.path for file in score_files} - {file.path for file in score_log.stored_files(root)}
        found = [fault for fault in found if not fault.startswith(tuple(replaced))]
    if mirror and mirror not in runs:
        found.append(f"runs/{mirror.key}/manifest.json is missing, or differs from manifest.json")
    return len(files), found
