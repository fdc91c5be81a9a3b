"""Others' code for Parquet.

rows FILE...       Prints each row as JSON, once pyarrow and DuckDB agree on it.
groups FILE...     Prints what the footers say of each row group.
convert JSON FILE  pyarrow's own way from the benchmark's JSON lines to Parquet.
"""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq


def spell(value):
    """What JSON has no type for. Each byte becomes the character of its number."""
    match value:
        case bytes():
            return value.decode("latin-1")
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None).isoformat()
        case date():
            return value.isoformat()
        case Decimal():
            return f"{value:f}"
    raise TypeError(type(value))


def lines(table):
    return [json.dumps(row, default=spell) for row in table.to_pylist()]


def rows(*paths):
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for path in paths:
        table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        table.validate(full=True)
        ours = lines(table)
        query = "select * from read_parquet(?, hive_partitioning = false)"
        theirs = lines(database.execute(query, [path]).to_arrow_table())
        for a, b in zip(ours, theirs, strict=True):
            assert a == b, f"{path}: pyarrow reads {a:.500}, DuckDB {b:.500}"
            print(a)


def groups(*paths):
    for path in paths:
        footer = pq.read_metadata(path)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            found = {"rows": group.num_rows}
            for column in map(group.column, range(group.num_columns)):
                statistics = column.statistics
                found[column.path_in_schema] = {
                    "codec": column.compression,
                    "encodings": sorted(column.encodings),
                    "nulls": statistics.null_count,
                    "range": [statistics.min, statistics.max],
                }
            print(json.dumps(found, default=spell))


def convert(source, target):
    import time

    import pyarrow.json

    schema = pa.schema(
        {
            "id": pa.int64(),
            "at": pa.timestamp("us", "UTC"),
            "client": pa.string(),
            "method": pa.string(),
            "path": pa.string(),
            "status": pa.int32(),
            "price": pa.decimal128(10, 2),
            "seconds": pa.float64(),
            "cached": pa.bool_(),
            "agent": pa.string(),
        }
    )
    began = time.perf_counter()
    options = pyarrow.json.ParseOptions(explicit_schema=schema)
    pq.write_table(pyarrow.json.read_json(source, parse_options=options), target)
    with open(f"{target}.seconds", "w") as report:
        print(time.perf_counter() - began, file=report)


if __name__ == "__main__":
    {"rows": rows, "groups": groups, "convert": convert}[sys.argv[1]](*sys.argv[2:])
