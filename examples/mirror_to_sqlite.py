"""Mirrors a Ruvio server's string values into SQLite.

    pip install redis
    python mirror_to_sqlite.py redis://127.0.0.1:6379 mirror.db

The cursor is stored in the same transaction as the changes up to it, so whenever either
side is stopped, the mirror goes on with no change missed or applied twice.
"""

import sqlite3
import sys
import time
from typing import Any

import redis

SCHEMA = """
CREATE TABLE IF NOT EXISTS strings (db INTEGER, key BLOB, value BLOB, PRIMARY KEY (db, key));
CREATE TABLE IF NOT EXISTS position (cursor TEXT);
"""


def apply(mirror: sqlite3.Connection, db: int, command: list[bytes]) -> None:
    """Applies one effect. TTLs need no handling, because an expiry arrives as a DEL."""
    where = "WHERE db = ? AND key = ?"
    match command:
        case [b"SET", key, value, *_]:
            mirror.execute("REPLACE INTO strings VALUES (?, ?, ?)", (db, key, value))
        case [b"SETRANGE", key, offset, part]:
            row = mirror.execute(f"SELECT value FROM strings {where}", (db, key)).fetchone()
            edited = bytearray(row[0] if row else b"").ljust(int(offset), b"\0")
            edited[int(offset) : int(offset) + len(part)] = part
            apply(mirror, db, [b"SET", key, bytes(edited)])
        case [b"APPEND", key, b""]:
            apply(mirror, db, [b"SETRANGE", key, b"0", b""])
        case [b"DEL", key]:
            mirror.execute(f"DELETE FROM strings {where}", (db, key))
        case [b"FLUSHDB"]:
            mirror.execute("DELETE FROM strings WHERE db = ?", (db,))
        case [b"SWAPDB", first, second]:
            a, b = int(first), int(second)
            for old, new in [(a, -1), (b, a), (-1, b)]:
                mirror.execute("UPDATE strings SET db = ? WHERE db = ?", (new, old))


def save(mirror: sqlite3.Connection, cursor: bytes | None) -> None:
    mirror.execute("DELETE FROM position")
    if cursor is not None:
        mirror.execute("INSERT INTO position VALUES (?)", (cursor.decode(),))
    mirror.commit()


def follow(url: str, mirror: sqlite3.Connection) -> None:
    """Applies changes to the mirror. Returns when it must be reloaded from a snapshot."""
    saved = mirror.execute("SELECT cursor FROM position").fetchone()
    if saved is None:
        mirror.execute("DELETE FROM strings")
    # A heartbeat comes each second, so a long silence means that the server is gone.
    pool = redis.ConnectionPool.from_url(url, protocol=2, socket_timeout=30)
    connection: Any = pool.make_connection()
    try:
        start = saved[0] if saved else "SNAPSHOT"
        options = ["FROM", start, "TYPES", "put,del,flush,other", "EFFECTS"]
        connection.send_command("CHANGES", "SUBSCRIBE", *options)
        connection.read_response()
        while True:
            match connection.read_response():
                case [b"change", _cursor, db, _type, _key, commands]:
                    for command in commands:
                        apply(mirror, db, command)
                # A cursor message never comes within a transaction or a snapshot.
                case [b"cursor", cursor]:
                    save(mirror, cursor)
                case [b"rewound" | b"resync", _]:
                    mirror.rollback()
                    save(mirror, None)
                    return
    finally:
        connection.disconnect()


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    mirror = sqlite3.connect(sys.argv[2])
    mirror.executescript(SCHEMA)
    while True:
        try:
            follow(sys.argv[1], mirror)
        except redis.RedisError as error:
            mirror.rollback()
            if "change cursor" in str(error):
                sys.exit(f"{error}. To mirror this server afresh, delete {sys.argv[2]}")
            print(f"reconnecting: {error}", file=sys.stderr)
        time.sleep(1)


if __name__ == "__main__":
    main()
