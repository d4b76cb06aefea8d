CREATE TABLE runs (
    id        INTEGER PRIMARY KEY,
    workspace BLOB NOT NULL,
    number    INTEGER NOT NULL,
    finished  INTEGER NOT NULL,
    expired   INTEGER NOT NULL DEFAULT 0,
    summary   BLOB NOT NULL, -- RunSummary
    graph     BLOB NOT NULL, -- Waits
    UNIQUE (workspace, number)
) STRICT;
CREATE INDEX unfinished_runs ON runs (id) WHERE NOT finished;

CREATE TABLE jobs (
    run      INTEGER NOT NULL REFERENCES runs,
    job      INTEGER NOT NULL, -- its place in the run
    finished INTEGER NOT NULL,
    record   BLOB NOT NULL,    -- JobRecord, less its artifacts
    PRIMARY KEY (run, job)
) STRICT, WITHOUT ROWID;

-- Events and log frames, in the order they happened. Ids are never reused.
CREATE TABLE journal (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    run     INTEGER NOT NULL REFERENCES runs,
    job     INTEGER,          -- NULL for an event
    stream  INTEGER NOT NULL, -- 0 for an event, 1 for stdout, 2 for stderr
    size    INTEGER NOT NULL, -- of a frame, decompressed
    lines   INTEGER NOT NULL, -- line breaks in a frame
    attempt INTEGER NOT NULL, -- of a frame, from 1
    service INTEGER NOT NULL, -- 0 for the job's own frame, else its service's place from 1
    payload BLOB NOT NULL     -- an Event, or a zstd frame
) STRICT;
CREATE INDEX journal_by_run ON journal (run);
CREATE INDEX journal_by_job ON journal (run, job);

CREATE TABLE artifacts (
    run       INTEGER NOT NULL REFERENCES runs,
    job       INTEGER NOT NULL,
    path      BLOB NOT NULL,
    in_output INTEGER NOT NULL,
    exported  INTEGER NOT NULL,
    mode      INTEGER NOT NULL,
    size      INTEGER NOT NULL,
    digest    BLOB, -- of a file
    target    BLOB, -- of a link; a directory has neither
    PRIMARY KEY (run, job, path)
) STRICT, WITHOUT ROWID;

-- Small blobs. Larger ones are files in blobs/.
CREATE TABLE blobs (
    name    TEXT PRIMARY KEY,
    content BLOB NOT NULL
) STRICT;

-- What was handed in for a check.
CREATE TABLE submissions (
    run     INTEGER PRIMARY KEY REFERENCES runs,
    payload BLOB NOT NULL -- Submission
) STRICT;

-- Only an account's store has any.
CREATE TABLE provider_keys (
    provider    TEXT PRIMARY KEY,
    destination TEXT NOT NULL,
    key         TEXT NOT NULL
) STRICT;

-- Results that can be reused, by a keyed hash of all that their job could see.
CREATE TABLE results (
    key BLOB PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs,
    job INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What went into each job's last result, to tell why the next differs.
CREATE TABLE ingredients (
    name    BLOB PRIMARY KEY, -- a hash of the workspace and the job's name
    payload BLOB NOT NULL
) STRICT;

-- The key of those hashes, so that none can be tried against a guessed secret elsewhere.
CREATE TABLE salt (salt BLOB NOT NULL) STRICT;
INSERT INTO salt VALUES (randomblob(32));
