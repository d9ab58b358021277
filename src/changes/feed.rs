//! A feed reads the log, and first a snapshot if that was asked for, on behalf of one subscription.
//! Its steps read files, so they must not run on the shard's thread.

use std::sync::Arc;

use super::messages::{MessageWriter, resync};
use crate::log::{DataDir, FollowError, Follower, FollowerKind, StorageError, VisitResult};
use crate::record::{self, Cursor, RawOp, Record};
use crate::resp::Reply;
use crate::shard::{ChangeSubscription, FeedStart};
use crate::snapshot::{SnapshotReader, SnapshotStream};

/// How much of the log one step reads, give or take a frame.
pub(super) const STEP_BYTES: u64 = 128 << 10;
/// The most reads from a snapshot in one step, which bounds a step whose ops are filtered out.
const SNAPSHOT_READS_PER_STEP: usize = 16;

/// One subscription's position in the log, and the means to turn records into its messages.
pub struct ChangeFeed {
    follower: Follower,
    /// Where the feed starts. The first step takes this, and replies to the subscription.
    start: Option<FeedStart>,
    /// The snapshot that is being sent before the log.
    snapshot: Option<SnapshotStream>,
    messages: MessageWriter,
    has_ended: bool,
}

impl ChangeFeed {
    /// Creates the feed without touching a file. From here on, the log that the feed needs is
    /// retained.
    pub fn new(dir: Arc<DataDir>, shard: usize, subscription: ChangeSubscription) -> Self {
        let sequence = subscription.start.sequence(&dir, shard);
        let cursor = Cursor {
            generation: Some(dir.generation()),
            shard,
            sequence,
        };
        Self {
            follower: Follower::after(dir, shard, sequence, FollowerKind::Subscription),
            start: Some(subscription.start),
            snapshot: None,
            messages: MessageWriter::new(subscription, cursor),
            has_ended: false,
        }
    }

    /// Returns the sequence number of the last record that has been sent.
    pub fn sequence(&self) -> u64 {
        self.follower.sequence()
    }

    /// Whether a step would get further.
    pub fn has_work(&self, synced: u64) -> bool {
        self.start.is_some()
            || self.sequence() < synced
            || (self.snapshot.is_some() && self.sequence() == synced)
            || self.follower.dir().is_retired()
    }

    /// Whether the next step sends a part of a snapshot, which cannot be taken back and read again.
    pub fn is_in_snapshot(&self) -> bool {
        self.start.is_some() || self.snapshot.is_some()
    }

    /// Whether the connection is to be closed, once the last step's messages are sent.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds a bounded amount of messages to `out`, for whole records up to `synced`. The step stops
    /// before a record for which `out` lacks memory. The caller must end the overcommit of `out`.
    pub fn step(&mut self, synced: u64, now_ms: u64, out: &mut Reply) {
        self.messages.now = now_ms;
        self.messages
            .set_generation(self.follower.dir().generation());
        let stepped = match self.start.take() {
            Some(start) => self.begin(start, out),
            None => self.send_more(synced, out),
        };
        self.has_ended |= end_step(self.follower.dir(), stepped, out);
        if self.messages.has_marks && !self.has_ended {
            self.heartbeat(out);
        }
    }

    /// Closes a snapshot from which the log can no longer be continued. An open snapshot takes up
    /// disk space even after it has been removed. The next step then ends the feed.
    pub fn release_if_dropped(&mut self) {
        self.snapshot.take_if(|_| self.follower.is_dropped());
    }

    /// Tells the consumer that everything up to the cursor has been sent. Sends nothing within a
    /// snapshot, where that is not true.
    pub fn heartbeat(&mut self, out: &mut Reply) {
        if self.snapshot.is_none() && !self.follower.is_dropped() {
            self.messages.move_to(self.sequence());
            self.messages.heartbeat(out);
        }
    }

    fn begin(&mut self, start: FeedStart, out: &mut Reply) -> Result<(), FollowError> {
        if let FeedStart::Snapshot = start {
            match SnapshotStream::open(&mut self.follower) {
                Ok(snapshot) => self.snapshot = snapshot,
                Err(error) => {
                    out.error(&format!("ERR {error}"));
                    self.has_ended = true;
                    return Ok(());
                }
            }
        }
        if let FeedStart::After { .. } = start {
            skip_dropped_bookkeeping(&mut self.follower);
        }
        self.messages.move_to(self.sequence());
        self.has_ended = !self.messages.begin(start, out);
        Ok(())
    }

    fn send_more(&mut self, synced: u64, out: &mut Reply) -> Result<(), FollowError> {
        let messages = &mut self.messages;
        if self.snapshot.is_some() {
            return send_snapshot_part(&mut self.snapshot, self.follower.dir(), messages, out);
        }
        let read = self
            .follower
            .read(synced, STEP_BYTES, |record| -> VisitResult {
                messages.move_to(record.sequence);
                Ok(send_record(messages, &record, out))
            });
        if out.lacks_memory() {
            // Refusing the record has ended the read, so the next read must seek to its position
            // again.
            self.follower.move_to(self.follower.sequence());
            return Ok(());
        }
        read
    }
}

/// Moves a follower whose next records have been dropped to the start of the retained log, if those
/// records held no change. Otherwise the follower stays, and its first read ends the feed.
pub(super) fn skip_dropped_bookkeeping(follower: &mut Follower) {
    if !follower.is_dropped() {
        return;
    }
    let files = follower.dir().files(follower.shard());
    let Some(&base) = files.snapshots.first() else {
        return;
    };
    let log = follower.dir().shard(follower.shard(), &files);
    match SnapshotReader::open(log, base).and_then(|snapshot| snapshot.last_change()) {
        Ok(last_change) if last_change <= follower.sequence() => {
            follower.move_to(files.retained_after);
        }
        Ok(_) => {}
        Err(error) => {
            tracing::warn!("cannot tell whether a subscriber has missed changes: {error}");
            follower.dir().note_damage(&error);
        }
    }
}

/// Tells the consumer why its feed cannot go on after a step. Returns whether that is so.
pub(super) fn end_step(dir: &DataDir, stepped: Result<(), FollowError>, out: &mut Reply) -> bool {
    // What follows is short, and must not be cut off for want of memory.
    out.begin_overcommit(0);
    if dir.is_retired() {
        out.error("ERR this server's history has changed. Subscribe again");
        return true;
    }
    let Err(error) = stepped else {
        return false;
    };
    if let FollowError::Storage(error) = &error {
        tracing::error!("a change subscription has ended: {error}");
    }
    match error {
        // An I/O error may be temporary, so the consumer need not throw away what it has.
        FollowError::Storage(StorageError::Io { .. }) => out.error(&format!("ERR {error}")),
        _ => resync(&error.to_string(), out),
    }
    true
}

/// Sends the next keys of a snapshot, and closes it at its end.
pub(super) fn send_snapshot_part(
    snapshot: &mut Option<SnapshotStream>,
    dir: &DataDir,
    messages: &MessageWriter,
    out: &mut Reply,
) -> Result<(), FollowError> {
    let enough = out.len() + STEP_BYTES as usize;
    for _ in 0..SNAPSHOT_READS_PER_STEP {
        let Some(stream) = snapshot.as_mut().filter(|_| out.len() < enough) else {
            break;
        };
        if !stream.read(dir, |op| Ok(send(messages, op, out)))? {
            *snapshot = None;
        }
    }
    Ok(())
}

/// Sends all messages of a record, or none.
pub(super) fn send_record(
    messages: &MessageWriter,
    record: &Record,
    out: &mut Reply,
) -> Result<(), String> {
    let record_start = out.len();
    let mut ops = record::ops(record.ops);
    let sent = ops.try_for_each(|op| send(messages, op.map_err(|error| error.to_string())?, out));
    let sent = sent.and_then(|()| check_complete(out));
    sent.inspect_err(|_| out.truncate(record_start))
}

fn send(messages: &MessageWriter, op: RawOp, out: &mut Reply) -> Result<(), String> {
    messages.change(op.decode().map_err(|error| error.to_string())?, out);
    // Without memory the rest of the record is only measured, for the next try.
    if out.lacks_memory() {
        return Ok(());
    }
    check_complete(out)
}

fn check_complete(out: &Reply) -> Result<(), String> {
    if out.overflowed() {
        return Err("changes that would take more than 1 GiB to send".into());
    }
    Ok(())
}
