-- One row. Writers take added ids and times from it, inside their transactions.
CREATE TABLE log_head (
    epoch      INTEGER NOT NULL,
    added_id   INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;
INSERT INTO log_head VALUES (1, 0, 0);

-- The log. Only (shard, added_id) is unique, and the id packs both, added_id first.
CREATE TABLE cells (
    id         INTEGER PRIMARY KEY,
    added_id   INTEGER AS (id / 4096),
    shard      INTEGER AS (id % 4096),
    row_key    BLOB    NOT NULL,
    col        TEXT    NOT NULL,
    ref_key    INTEGER NOT NULL,
    batched    INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    body       BLOB
) STRICT;
CREATE INDEX unbatched_cells ON cells (col, id) WHERE batched = 0;

CREATE TABLE cell_keys (
    row_key  BLOB    NOT NULL,
    col      TEXT    NOT NULL,
    ref_key  INTEGER NOT NULL,
    added_id INTEGER NOT NULL,
    digest   INTEGER,
    PRIMARY KEY (row_key, col, ref_key)
) STRICT, WITHOUT ROWID;

CREATE TABLE batch_spans (
    batch    INTEGER NOT NULL,
    first_id INTEGER NOT NULL,
    last_id  INTEGER NOT NULL,
    bytes    INTEGER NOT NULL,
    PRIMARY KEY (batch, first_id)
) STRICT, WITHOUT ROWID;

-- Used in home alone. A state is 0 for open, -1 for aborted, or the number of the commit.
CREATE TABLE batches (
    batch INTEGER PRIMARY KEY,
    state INTEGER NOT NULL
) STRICT;
CREATE INDEX unfinished_batches ON batches (batch) WHERE state <= 0;

-- Used in home alone.
CREATE TABLE shard_maps (
    epoch INTEGER PRIMARY KEY,
    body  BLOB NOT NULL
) STRICT;
