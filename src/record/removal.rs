//! Tells the ops that add data from those that a full disk must still take.

use super::{
    Change, GroupEdit, HashEdit, JsonEdit, ListEdit, SemaphoreEdit, SetEdit, StreamEdit, ZsetEdit,
    ops,
};

/// Whether any of these encoded ops can make the next snapshot larger, other than by a deadline.
pub fn adds_data(encoded: &[u8]) -> bool {
    let mut decoded = ops(encoded).map(|op| op.and_then(|op| op.decode()));
    decoded.any(|op| op.is_ok_and(|op| op.change.adds_data()))
}

impl Change<'_> {
    fn adds_data(&self) -> bool {
        !matches!(
            self,
            Self::Shard(_)
                | Self::Key(_)
                | Self::Consumer(_)
                | Self::Tokens(_)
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
