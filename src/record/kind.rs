//! `RecordKind` tells the records that add data from those that a full disk must still accept.

use super::{
    Change, DefinitionEdit, GroupEdit, HashEdit, JsonEdit, ListEdit, SemaphoreEdit, SetEdit,
    ShardEdit, StreamEdit, ZsetEdit, ops,
};

/// `RecordKind` says what a record does to the size of the data. As a disk fills up, the later
/// kinds are accepted for longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKind {
    /// The record can make the next snapshot larger, other than by a deadline.
    Addition,
    /// The record adds no data.
    Removal,
    /// The record empties a database or is part of a server-wide flush, and adds no data.
    Flush,
}

impl RecordKind {
    pub fn of(encoded_ops: &[u8]) -> Self {
        let mut kind = Self::Removal;
        for op in ops(encoded_ops).flatten().flat_map(|op| op.decode()) {
            if op.change.adds_data() {
                return Self::Addition;
            }
            if matches!(
                op.change,
                Change::Shard(ShardEdit::Flush) | Change::ServerFlush(_)
            ) {
                kind = Self::Flush;
            }
        }
        kind
    }
}

impl Change<'_> {
    fn adds_data(&self) -> bool {
        !matches!(
            self,
            Self::Shard(_)
                | Self::Key(_)
                | Self::Consumer(_)
                | Self::Tokens(_)
                | Self::ServerFlush(_)
                | Self::Definition(DefinitionEdit::Delete(_))
                | Self::List(ListEdit::Pop { .. } | ListEdit::Remove { .. })
                | Self::Hash(HashEdit::Remove(_) | HashEdit::SetDeadline { .. })
                | Self::Set(SetEdit::Remove(_))
                | Self::Zset(ZsetEdit::Remove(_))
                | Self::Json(JsonEdit::Remove { .. } | JsonEdit::Cut { .. })
                | Self::Semaphore(SemaphoreEdit::Remove(_))
                | Self::Stream(
                    StreamEdit::Trim { .. }
                        | StreamEdit::Remove(_)
                        | StreamEdit::Group {
                            edit: GroupEdit::Destroy
                                | GroupEdit::RemoveConsumer(_)
                                | GroupEdit::Acknowledge(_),
                            ..
                        }
                )
        )
    }
}
