-- What has been made in a container engine, or is about to be, and is not known to be gone.
CREATE TABLE objects (
    socket    BLOB NOT NULL,
    is_volume INTEGER NOT NULL,
    name      TEXT NOT NULL,
    PRIMARY KEY (socket, is_volume, name)
) STRICT, WITHOUT ROWID;
