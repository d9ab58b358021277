"""Which slot a key is in."""

from redis.crc import key_slot


def hash_slot(key: str | bytes) -> int:
    """The slot of a key, from 0 to 16383. Keys with the same `{tag}` share one."""
    return key_slot(key.encode() if isinstance(key, str) else key)
