-- One row: which cluster this set is of. `store` is the first epoch of home's log.
CREATE TABLE IF NOT EXISTS identity (
    one    TINYINT PRIMARY KEY,
    format INT NOT NULL,
    store  BIGINT NOT NULL,
    id     BIGINT NOT NULL,
    name   VARBINARY(64) NOT NULL,
    home   VARBINARY(64) NOT NULL
) ENGINE = InnoDB;

-- One row, which every transaction locks first. `ticks` counts them. `map_epoch` is the newest map
-- that any was made under. `term` names the run of the primary under which `epoch` began.
CREATE TABLE IF NOT EXISTS log_head (
    id         BIGINT PRIMARY KEY,
    epoch      BIGINT NOT NULL,
    added_id   BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    ticks      BIGINT NOT NULL,
    ticked_at  BIGINT NOT NULL,
    map_epoch  BIGINT NOT NULL,
    term       BIGINT NOT NULL,
    drained    TINYINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS epochs (
    epoch   BIGINT PRIMARY KEY,
    last_id BIGINT NOT NULL
) ENGINE = InnoDB;

-- The cells of this set's shards, whichever log they were written to. Those of the catalog have
-- the shard 4096, and never leave home.
CREATE TABLE IF NOT EXISTS cells (
    log_id     SMALLINT NOT NULL,
    added_id   BIGINT NOT NULL,
    shard      SMALLINT NOT NULL,
    row_key    BINARY(16) NOT NULL,
    col        VARBINARY(128) NOT NULL,
    ref_key    BIGINT NOT NULL,
    batched    TINYINT NOT NULL,
    replaces   BIGINT,
    created_at BIGINT NOT NULL,
    digest     BIGINT,
    bytes      INT NOT NULL,
    body       LONGBLOB,
    PRIMARY KEY (log_id, added_id),
    UNIQUE KEY by_key (row_key, col, ref_key),
    KEY by_shard (shard, batched, added_id),
    KEY by_column (col, log_id, added_id),
    KEY by_kind (batched, log_id, added_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Those of this set's own log.
CREATE TABLE IF NOT EXISTS batch_spans (
    batch    BIGINT NOT NULL,
    first_id BIGINT NOT NULL,
    last_id  BIGINT NOT NULL,
    bytes    BIGINT NOT NULL,
    PRIMARY KEY (batch, last_id)
) ENGINE = InnoDB;

-- Only an index entry has a shard.
CREATE TABLE IF NOT EXISTS records (
    name  VARBINARY(2048) PRIMARY KEY,
    shard SMALLINT,
    body  LONGBLOB NOT NULL,
    KEY by_shard (shard)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Puts for other sets. A state is 0 for waiting, 1 for written under `epoch`, 2 for in conflict.
CREATE TABLE IF NOT EXISTS buffer (
    id        BINARY(16) PRIMARY KEY,
    target    SMALLINT NOT NULL,
    row_key   BINARY(16) NOT NULL,
    col       VARBINARY(128) NOT NULL,
    ref_key   BIGINT NOT NULL,
    bytes     INT NOT NULL,
    body      LONGBLOB,
    stored_at BIGINT NOT NULL,
    state     TINYINT NOT NULL DEFAULT 0,
    epoch     BIGINT,
    KEY by_state (state, target, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- The rest are used in home alone. A committed batch lists its spans in all logs.
CREATE TABLE IF NOT EXISTS batches (
    batch BIGINT PRIMARY KEY,
    state BIGINT NOT NULL,
    spans LONGBLOB,
    KEY by_state (state)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS shard_maps (
    epoch BIGINT PRIMARY KEY,
    body  LONGBLOB NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS leases (
    name    VARBINARY(64) PRIMARY KEY,
    holder  BIGINT NOT NULL,
    millis  BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    note    BLOB NOT NULL
) ENGINE = InnoDB
