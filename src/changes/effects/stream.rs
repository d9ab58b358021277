//! The effects of ops on streams.

use super::words::Words;
use crate::record::{StreamEdit, StreamId};

/// Redis can create an empty stream only along with a consumer group.
const PASSING_GROUP: &str = "ruvio:creating";

pub fn effects<'a>(key: &'a [u8], edit: &StreamEdit<'a>) -> Vec<Words<'a>> {
    let on_key = |name| Words::new(name).bytes(key);
    let group = |action| {
        let start = Words::new("XGROUP").text(action);
        start.bytes(key).text(PASSING_GROUP)
    };
    match edit {
        StreamEdit::Add(entries) => (entries.iter())
            .map(|(id, pairs)| on_key("XADD").id(*id).pairs(pairs))
            .collect(),
        StreamEdit::Trim { through } => vec![match successor(*through) {
            Some(first_kept) => on_key("XTRIM").text("MINID").id(first_kept),
            None => on_key("XTRIM").text("MAXLEN").text("0"),
        }],
        StreamEdit::Remove(ids) => vec![ids.iter().copied().fold(on_key("XDEL"), Words::id)],
        StreamEdit::SetCounters {
            last_id,
            entries_added,
            max_deleted_id,
        } => vec![
            group("CREATE").text("0").text("MKSTREAM"),
            group("DESTROY"),
            (on_key("XSETID").id(*last_id))
                .text("ENTRIESADDED")
                .shown(entries_added)
                .text("MAXDELETEDID")
                .id(*max_deleted_id),
        ],
        StreamEdit::Group { .. } => todo!(),
    }
}

fn successor(StreamId { ms, seq }: StreamId) -> Option<StreamId> {
    let (seq, carry) = seq.overflowing_add(1);
    let ms = ms.checked_add(carry.into())?;
    Some(StreamId { ms, seq })
}
