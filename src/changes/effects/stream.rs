//! Edits of streams and their consumer groups become Redis's stream commands.

use super::builder::CommandBuilder;
use crate::record::{Delivery, GroupEdit, GroupPosition, StreamEdit, StreamId};

/// Redis can create an empty stream only along with a consumer group.
const TEMPORARY_GROUP: &str = "ruvio:creating";
/// One read can deliver more entries than a request may have words.
const IDS_PER_CLAIM: usize = 1 << 16;

pub fn effects<'a>(key: &'a [u8], edit: &StreamEdit<'a>) -> Vec<CommandBuilder<'a>> {
    let on_key = |name| CommandBuilder::new(name).bytes(key);
    let group = |action| {
        let start = CommandBuilder::new("XGROUP").text(action);
        start.bytes(key).text(TEMPORARY_GROUP)
    };
    match edit {
        StreamEdit::Add(entries) => entries
            .iter()
            .map(|(id, pairs)| on_key("XADD").id(*id).pairs(pairs))
            .collect(),
        StreamEdit::Trim { through } => vec![match successor(*through) {
            Some(first_kept) => on_key("XTRIM").text("MINID").id(first_kept),
            None => on_key("XTRIM").text("MAXLEN").text("0"),
        }],
        StreamEdit::Remove(ids) => {
            vec![ids.iter().copied().fold(on_key("XDEL"), CommandBuilder::id)]
        }
        StreamEdit::SetCounters {
            last_id,
            entries_added,
            max_deleted_id,
        } => vec![
            group("CREATE").text("0").text("MKSTREAM"),
            group("DESTROY"),
            on_key("XSETID")
                .id(*last_id)
                .text("ENTRIESADDED")
                .display(entries_added)
                .text("MAXDELETEDID")
                .id(*max_deleted_id),
        ],
        StreamEdit::Group { name, edit } => group_effects(key, name, edit),
        // Redis has no delays. Its groups get such an entry as a claim, once it has been delivered.
        StreamEdit::Delay(_) => Vec::new(),
    }
}

/// Returns the commands for an edit of a consumer group. They leave out a consumer's times and
/// pending ids whose entry is gone, because no command sets those.
fn group_effects<'a>(
    key: &'a [u8],
    name: &'a [u8],
    edit: &GroupEdit<'a>,
) -> Vec<CommandBuilder<'a>> {
    let xgroup = |action| CommandBuilder::new("XGROUP").text(action).all(&[key, name]);
    let at = |action, position: &GroupPosition| {
        let start = xgroup(action).id(position.last_id).text("ENTRIESREAD");
        match position.entries_read {
            Some(count) => start.display(count),
            None => start.text("-1"),
        }
    };
    match edit {
        GroupEdit::Create(position) => vec![at("CREATE", position)],
        GroupEdit::Destroy => vec![xgroup("DESTROY")],
        GroupEdit::SetPosition(position) => vec![at("SETID", position)],
        GroupEdit::Serve {
            consumer,
            position,
            deliveries,
            ..
        } => {
            let claim = |alike: &[Delivery]| {
                let start = CommandBuilder::new("XCLAIM").all(&[key, name, consumer, b"0"]);
                let ids = alike.iter().map(|delivery| delivery.id);
                ids.fold(start, CommandBuilder::id)
                    .text("TIME")
                    .display(alike[0].time)
                    .text("RETRYCOUNT")
                    .display(alike[0].count)
                    .text("FORCE")
                    .text("JUSTID")
            };
            let runs = deliveries.chunk_by(|a, b| (a.time, a.count) == (b.time, b.count));
            let runs = runs.flat_map(|run| run.chunks(IDS_PER_CLAIM));
            let mut commands = Vec::from_iter(runs.map(claim));
            // A claim would have created the consumer.
            if commands.is_empty() {
                commands.push(xgroup("CREATECONSUMER").bytes(consumer));
            }
            commands.extend(position.iter().map(|position| at("SETID", position)));
            commands
        }
        GroupEdit::RemoveConsumer(consumer) => vec![xgroup("DELCONSUMER").bytes(consumer)],
        GroupEdit::Defer(_) | GroupEdit::MarkDue { .. } | GroupEdit::RemoveDue(_) => Vec::new(),
        GroupEdit::Acknowledge(ids) => {
            let start = CommandBuilder::new("XACK").all(&[key, name]);
            vec![ids.iter().copied().fold(start, CommandBuilder::id)]
        }
    }
}

fn successor(StreamId { ms, seq }: StreamId) -> Option<StreamId> {
    let (seq, carry) = seq.overflowing_add(1);
    let ms = ms.checked_add(carry.into())?;
    Some(StreamId { ms, seq })
}
