"""The columns of the lists that the server gives as JSON."""

import pyarrow as pa

TEXT, COUNT, TIME = pa.string(), pa.int64(), pa.timestamp("us", "UTC")
TEXTS = pa.list_(TEXT)

TABLES = {
    "name": TEXT,
    "rows": COUNT,
    "key": TEXTS,
    "slicers": TEXTS,
    "updated": TIME,
    "columns": pa.list_(pa.struct({"name": TEXT, "type": TEXT, "title": TEXT})),
}
CUBES = {"name": TEXT, "title": TEXT, "table": TEXT, "slicers": TEXTS, "error": TEXT}
TAGS = {"name": TEXT, "version": TEXT}
BRANCHES = {
    "name": TEXT,
    "base": TEXT,
    "made": TIME,
    "updated": TIME,
    "author": TEXT,
    "message": TEXT,
    "added": COUNT,
    "changed": COUNT,
    "removed": COUNT,
}
COMMITS = {
    "version": TEXT,
    "time": TIME,
    "source": TEXT,
    "table": TEXT,
    "added": COUNT,
    "changed": COUNT,
    "removed": COUNT,
    "unchanged": COUNT,
    "files": TEXTS,
    "tags": TEXTS,
    "author": TEXT,
    "message": TEXT,
}
