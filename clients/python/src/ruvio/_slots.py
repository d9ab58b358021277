"""This module maps keys to hash slots."""

from redis.crc import key_slot


def hash_slot(key: str | bytes) -> int:
    """Returns a key's hash slot, from 0 to 16383. Keys with the same `{tag}` share a slot."""
    return key_slot(key.encode() if isinstance(key, str) else key)
