//! `ChangeType` classifies ops as users see them, in change feeds and in `wal-tools`.

use super::{Cause, Change, KeyEdit, Op, ShardEdit};

/// `ChangeType` is a kind of change by which users can filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeType {
    Put,
    Json,
    List,
    Set,
    Hash,
    Zset,
    Stream,
    Del,
    Expire,
    Flush,
    Other,
}

const NAMES: &[(ChangeType, &str)] = &[
    (ChangeType::Put, "put"),
    (ChangeType::Json, "json"),
    (ChangeType::List, "list"),
    (ChangeType::Set, "set"),
    (ChangeType::Hash, "hash"),
    (ChangeType::Zset, "zset"),
    (ChangeType::Stream, "stream"),
    (ChangeType::Del, "del"),
    (ChangeType::Expire, "expire"),
    (ChangeType::Flush, "flush"),
    (ChangeType::Other, "other"),
];

impl ChangeType {
    pub fn named(name: &[u8]) -> Option<Self> {
        let mut all = NAMES.iter();
        let found = all.find(|(_, own)| name.eq_ignore_ascii_case(own.as_bytes()));
        found.map(|(change_type, _)| *change_type)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }
}

impl<'a> Op<'a> {
    /// Returns the op's type and key, as readers of the log's changes see them. Returns `None` for
    /// bookkeeping, since a consumer's acknowledgements would otherwise feed the consumer, and for
    /// a slot migration, which changes no key.
    pub fn as_event(&self) -> Option<(ChangeType, Option<&'a [u8]>)> {
        self.subject().filter(|_| self.cause != Cause::Import)
    }

    /// Returns the op's type and key as [`Op::as_event`] does, but for an imported op too.
    pub fn subject(&self) -> Option<(ChangeType, Option<&'a [u8]>)> {
        let change_type = match self.change {
            Change::Consumer(_)
            | Change::ServerFlush(_)
            | Change::Tokens(_)
            | Change::Definition(_)
            | Change::Shard(ShardEdit::Slots(_)) => {
                return None;
            }
            Change::Shard(ShardEdit::Flush) => return Some((ChangeType::Flush, None)),
            Change::Shard(ShardEdit::Swap { .. }) => return Some((ChangeType::Other, None)),
            Change::Key(KeyEdit::Delete) => ChangeType::Del,
            Change::Key(KeyEdit::SetDeadline(_)) => ChangeType::Expire,
            Change::String(_) => ChangeType::Put,
            Change::List(_) => ChangeType::List,
            Change::Hash(_) => ChangeType::Hash,
            Change::Set(_) => ChangeType::Set,
            Change::Zset(_) => ChangeType::Zset,
            Change::Stream(_) => ChangeType::Stream,
            Change::Json(_) => ChangeType::Json,
            Change::Bloom(_) | Change::Coordination(_) | Change::Semaphore(_) => ChangeType::Other,
        };
        Some((change_type, Some(self.key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_in_the_order_of_the_types() {
        for (change_type, name) in NAMES {
            assert_eq!(change_type.name(), *name);
        }
    }
}
