//! These are the messages that a consumer of a change feed receives.

use super::effects;
use crate::record::{
    Change, Cursor, Expiry, HashEdit, KeyEdit, Op, ShardEdit, SlotEdit, StringEdit,
};
use crate::resp::Reply;
use crate::shard::{ChangeFilter, ChangePayload, ChangeSubscription, FeedStart};

/// The type of the change that reports that slots have migrated away.
pub const MOVED: &str = "moved";

/// The writer formats ops and notices as one subscription has asked for them.
pub struct MessageWriter {
    filter: ChangeFilter,
    payload: ChangePayload,
    pub has_marks: bool,
    /// The current cursor, as text.
    cursor: Vec<u8>,
    /// How many bytes of `cursor` come before the sequence number.
    prefix_len: usize,
    generation: Option<u64>,
    /// The time of the current step, in Unix milliseconds.
    pub now: u64,
}

impl MessageWriter {
    pub fn new(subscription: ChangeSubscription, any_cursor: Cursor) -> Self {
        let cursor = any_cursor.to_string();
        Self {
            filter: subscription.filter,
            payload: subscription.payload,
            has_marks: subscription.has_marks,
            prefix_len: cursor.rfind(':').map_or(0, |colon| colon + 1),
            cursor: cursor.into(),
            generation: any_cursor.generation,
            now: 0,
        }
    }

    /// Sets the cursor of the messages that follow.
    pub fn move_to(&mut self, sequence: u64) {
        self.cursor.truncate(self.prefix_len);
        let mut digits = itoa::Buffer::new();
        self.cursor.extend(digits.format(sequence).bytes());
    }

    /// Sets the cursor of a feed of all shards, which has a part for each.
    pub fn move_to_all(&mut self, sequences: &[u64]) {
        let mut digits = itoa::Buffer::new();
        self.cursor.truncate(self.prefix_len);
        let generation_len = memchr::memchr(b':', &self.cursor).expect("a cursor has a generation");
        for (shard, sequence) in sequences.iter().enumerate() {
            if shard > 0 {
                self.cursor.push(b',');
                self.cursor.extend_from_within(..=generation_len);
                self.cursor.extend(digits.format(shard).bytes());
                self.cursor.push(b':');
            }
            self.cursor.extend(digits.format(*sequence).bytes());
        }
    }

    /// Replies to the subscription, with the current cursor. Returns whether the feed goes on.
    pub fn begin(&self, start: FeedStart, out: &mut Reply) -> bool {
        out.bulk(&self.cursor);
        match start {
            FeedStart::Lost(_) => resync("the consumer is lost: its log is no longer held", out),
            FeedStart::After { is_rewound, .. } if is_rewound => {
                notice("rewound", &self.cursor, out)
            }
            FeedStart::After { .. } | FeedStart::Snapshot => {}
        }
        !matches!(start, FeedStart::Lost(_))
    }

    /// Puts `generation` into the cursor. A promotion starts a new generation under a running feed.
    pub fn set_generation(&mut self, generation: u64) {
        if self.generation.replace(generation) != Some(generation) {
            let end = memchr::memchr(b':', &self.cursor).expect("a cursor has a generation");
            let text = generation.to_string();
            self.prefix_len = self.prefix_len - end + text.len();
            self.cursor.splice(..end, text.bytes());
        }
    }

    /// Writes the message for `op`, unless the subscription's filter excludes it.
    pub fn change(&self, mut op: Op, out: &mut Reply) {
        if let Change::Shard(ShardEdit::Slots(edit)) = op.change {
            return self.slot_edit(edit, op.key, out);
        }
        let event = op.as_event();
        let Some((change_type, key)) = event.filter(|(kind, key)| self.filter.accepts(*kind, *key))
        else {
            return;
        };
        self.open_change(op.db, change_type.name(), out);
        out.bulk_or_null(key);
        match self.payload {
            ChangePayload::None => out.null(),
            ChangePayload::Values => out.bulk_or_null(whole_value(&op.change)),
            ChangePayload::Effects => {
                drop_past_deadline(&mut op.change, self.now);
                let commands = effects(&op);
                out.array(commands.len());
                for words in &commands {
                    out.bulks(words);
                }
            }
        }
    }

    /// Writes the message for a change of slot ownership. Filters do not apply to these messages.
    fn slot_edit(&self, edit: SlotEdit, key: &[u8], out: &mut Reply) {
        let cursor_on = |shard, sequence| {
            let cursor = Cursor {
                generation: self.generation,
                shard,
                sequence,
            };
            cursor.to_string().into_bytes()
        };
        let resume_at = match edit {
            SlotEdit::Acquire(migration) if self.has_marks => {
                return notice(
                    "after",
                    &cursor_on(migration.source, migration.source_sequence),
                    out,
                );
            }
            SlotEdit::CompleteImport(_) if self.has_marks && !key.is_empty() => {
                return notice("after", key, out);
            }
            SlotEdit::Drop(migration) => cursor_on(migration.target, migration.target_sequence),
            SlotEdit::Release(_) => key.into(),
            _ => return,
        };
        self.open_change(0, MOVED, out);
        out.bulk(edit.slots().to_string());
        out.bulk(resume_at);
    }

    /// Writes the start of a change message. The caller must add the key and the value.
    #[inline]
    fn open_change(&self, db: u8, type_name: &str, out: &mut Reply) {
        out.push(6);
        out.bulk("change");
        out.bulk(&self.cursor);
        out.integer(db.into());
        out.bulk(type_name);
    }

    pub fn heartbeat(&self, out: &mut Reply) {
        notice("cursor", &self.cursor, out);
    }
}

/// Tells the consumer that it has missed changes, and must start again.
pub fn resync(reason: &str, out: &mut Reply) {
    notice("resync", reason.as_bytes(), out);
}

fn notice(name: &str, text: &[u8], out: &mut Reply) {
    out.push(2);
    out.bulk(name);
    out.bulk(text);
}

fn whole_value<'a>(change: &'a Change) -> Option<&'a [u8]> {
    match change {
        Change::String(StringEdit::Set { value, .. } | StringEdit::SetVersioned { value, .. }) => {
            Some(value)
        }
        Change::Json(edit) => edit.whole_document(),
        Change::String(StringEdit::Write { .. })
        | Change::Shard(_)
        | Change::Key(_)
        | Change::List(_)
        | Change::Hash(_)
        | Change::Set(_)
        | Change::Zset(_)
        | Change::Stream(_)
        | Change::Bloom(_)
        | Change::Coordination(_)
        | Change::Semaphore(_)
        | Change::Definition(_)
        | Change::ServerFlush(_)
        | Change::Tokens(_)
        | Change::Consumer(_) => None,
    }
}

/// Removes a deadline that has passed. A mirror would drop the key at once, although a later record
/// may have extended the deadline in time. If no record did, the log has the key's deletion.
fn drop_past_deadline(change: &mut Change, now: u64) {
    match change {
        Change::String(StringEdit::Set { expiry, .. }) => {
            if matches!(*expiry, Expiry::At(at) if at <= now) {
                *expiry = Expiry::Never;
            }
        }
        Change::Key(KeyEdit::SetDeadline(deadline))
        | Change::Hash(HashEdit::SetDeadline { deadline, .. }) => {
            deadline.take_if(|at| *at <= now);
        }
        _ => {}
    }
}
