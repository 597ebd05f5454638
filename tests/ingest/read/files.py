"""Reading one file into memory, without the cache."""

import pyarrow as pa

from salvage.errors import InputError
from salvage.ingest.read import Converter, as_refusal, open_table
from salvage.ingest.read.evidence import RulesByColumn
from salvage.settings.reading import Reading


def read_file(file, **settings):
    options = Reading.parse(settings)
    try:
        table, reading = Converter(open_table(file, options), RulesByColumn(options), {}).convert(pa.concat_tables)
    except Exception as error:
        raise as_refusal(error) from None
    for doubt in reading.doubts.values():  # in a feed, other files could settle it
        raise InputError(doubt)
    return table, reading
