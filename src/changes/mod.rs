//! What an op means to those who follow the log.

mod effects;

pub use effects::{Command, effects};

use crate::record::{Change, KeyEdit, Op, ShardEdit};

/// The kinds of change that users tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeType {
    Put,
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

impl ChangeType {
    pub fn of(change: &Change) -> Self {
        match change {
            Change::Shard(ShardEdit::Flush) => Self::Flush,
            Change::Shard(ShardEdit::Swap { .. }) => Self::Other,
            Change::Key(KeyEdit::Delete) => Self::Del,
            Change::Key(KeyEdit::SetDeadline(_)) => Self::Expire,
            Change::String(_) => Self::Put,
            Change::List(_) => Self::List,
            Change::Hash(_) => Self::Hash,
            Change::Set(_) => Self::Set,
            Change::Zset(_) => Self::Zset,
            Change::Stream(_) => Self::Stream,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::List => "list",
            Self::Set => "set",
            Self::Hash => "hash",
            Self::Zset => "zset",
            Self::Stream => "stream",
            Self::Del => "del",
            Self::Expire => "expire",
            Self::Flush => "flush",
            Self::Other => "other",
        }
    }
}

/// `None` if the op is not about one key.
pub fn key_of<'a>(op: &Op<'a>) -> Option<&'a [u8]> {
    (!matches!(op.change, Change::Shard(_))).then_some(op.key)
}
