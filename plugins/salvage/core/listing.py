"""Listing the end of a folder whose names sort by age, at a cost that does not grow with its beginning."""

from contextlib import suppress

from salvage.core.storage import Location


def names_from(folder: Location, first: str) -> list[str]:
    """Return the names in the folder that do not sort before `first`, in order.

    S3 can start a listing at a name, which fsspec has no word for. Other filesystems list the whole folder.
    """
    names = None
    if first and hasattr(folder.fs, "call_s3"):
        with suppress(OSError):  # directory buckets refuse it, and any other fault comes again below
            names = _s3_names_after(folder, first[:-1])
    if names is None:
        names = {child.name for child in folder.children()}
    return sorted(name for name in names if name >= first)


def _s3_names_after(folder: Location, after: str) -> set[str]:
    bucket, key, _ = folder.fs.split_path(folder.path)
    prefix = f"{key.rstrip('/')}/"
    request = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", "StartAfter": prefix + after, **folder.fs.req_kw}
    paths = []
    while True:
        page = folder.fs.call_s3("list_objects_v2", **request)
        paths += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
        paths += [entry["Key"] for entry in page.get("Contents", [])]
        if not page.get("IsTruncated"):
            return {path.removeprefix(prefix).rstrip("/") for path in paths}
        request["ContinuationToken"] = page["NextContinuationToken"]
