//! One subscription. It reads files, so its steps are for a thread other than the serving one.

use std::sync::Arc;

use super::messages::{Messages, resync};
use crate::commands::{Start, Subscription};
use crate::log::{DataDir, FollowError, Follower, FollowerKind, StorageError, VisitResult};
use crate::record::{self, Cursor, RawOp};
use crate::resp::Reply;
use crate::snapshot::SnapshotStream;

/// How much of the log one step reads, give or take a frame.
const STEP_BYTES: u64 = 128 << 10;

pub struct ChangeFeed {
    follower: Follower,
    /// `Some` until the first step has replied to the subscription.
    start: Option<Start>,
    base: Option<SnapshotStream>,
    messages: Messages,
    has_ended: bool,
}

impl ChangeFeed {
    /// Touches no file. The log that it needs is held back from now on.
    pub fn new(dir: Arc<DataDir>, shard: usize, subscription: Subscription) -> Self {
        let sequence = match subscription.start {
            Start::After { sequence, .. } | Start::Lost(sequence) => sequence,
            Start::Snapshot => {
                let newest = dir.manifest().shards[shard].snapshots.last().copied();
                crate::snapshot::position_of(newest).point.sequence
            }
        };
        let cursor = Cursor {
            generation: Some(dir.generation()),
            shard,
            sequence,
        };
        Self {
            follower: Follower::after(dir, shard, sequence, FollowerKind::Subscription),
            start: Some(subscription.start),
            base: None,
            messages: Messages::new(subscription, cursor),
            has_ended: false,
        }
    }

    /// The last record that it has sent.
    pub fn sequence(&self) -> u64 {
        self.follower.sequence()
    }

    /// Whether a step would get further.
    pub fn has_work(&self, synced: u64) -> bool {
        self.start.is_some()
            || self.sequence() < synced
            || (self.base.is_some() && self.sequence() == synced)
            || self.follower.dir().is_retired()
    }

    /// Whether the next step sends a part of a snapshot, which cannot be taken back and read again.
    pub fn is_in_snapshot(&self) -> bool {
        self.start.is_some() || self.base.is_some()
    }

    /// Whether the connection is to be closed, once the last step's messages are sent.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds a bounded amount of messages, of whole records up to `synced`. It stops before a
    /// record for which `out` lacks memory, and leaves it to the caller to end `out`'s overdraft.
    pub fn step(&mut self, synced: u64, now_ms: u64, out: &mut Reply) {
        self.messages.now = now_ms;
        self.messages
            .set_generation(self.follower.dir().generation());
        let stepped = match self.start.take() {
            Some(start) => self.begin(start, out),
            None => self.send_more(synced, out),
        };
        // What follows is short, and must not be cut off for want of memory.
        out.begin_overcommit(0);
        if self.follower.dir().is_retired() {
            self.has_ended = true;
            return out.error("ERR this server's history has changed. Subscribe again");
        }
        let Err(error) = stepped else {
            if self.messages.has_marks && !self.has_ended {
                self.heartbeat(out);
            }
            return;
        };
        self.has_ended = true;
        if let FollowError::Storage(error) = &error {
            tracing::error!("a change subscription has ended: {error}");
        }
        match error {
            // It may pass, so the consumer need not throw away what it has.
            FollowError::Storage(StorageError::Io { .. }) => out.error(&format!("ERR {error}")),
            _ => resync(&error.to_string(), out),
        }
    }

    /// Lets go of a snapshot that the log no longer follows on from. It is open, and so takes up
    /// room although it has been removed. The next step then ends the feed.
    pub fn release_if_dropped(&mut self) {
        self.base.take_if(|_| self.follower.is_dropped());
    }

    /// Says that all up to its cursor has been sent. Within a snapshot that is not so.
    pub fn heartbeat(&mut self, out: &mut Reply) {
        if self.base.is_none() && !self.follower.is_dropped() {
            self.messages.move_to(self.sequence());
            self.messages.heartbeat(out);
        }
    }

    fn begin(&mut self, start: Start, out: &mut Reply) -> Result<(), FollowError> {
        if let Start::Snapshot = start {
            match SnapshotStream::open(&mut self.follower) {
                Ok(base) => self.base = base,
                Err(error) => {
                    out.error(&format!("ERR {error}"));
                    self.has_ended = true;
                    return Ok(());
                }
            }
        }
        self.messages.move_to(self.sequence());
        out.bulk(self.messages.cursor());
        match start {
            Start::Lost(_) => {
                resync("the consumer is lost: its log is no longer held", out);
                self.has_ended = true;
            }
            Start::After { is_rewound, .. } if is_rewound => self.messages.rewound(out),
            Start::After { .. } | Start::Snapshot => {}
        }
        Ok(())
    }

    fn send_more(&mut self, synced: u64, out: &mut Reply) -> Result<(), FollowError> {
        let (messages, enough) = (&mut self.messages, out.len() + STEP_BYTES as usize);
        if let Some(base) = &mut self.base {
            for _ in 0..16 {
                if !base.read(self.follower.dir(), |op| Ok(send(messages, op, out)))? {
                    self.base = None;
                    break;
                } else if out.len() >= enough {
                    break;
                }
            }
            return Ok(());
        }
        let read = self
            .follower
            .read(synced, STEP_BYTES, |record| -> VisitResult {
                let record_start = out.len();
                messages.move_to(record.sequence);
                let mut ops = record::ops(record.ops);
                let sent = ops
                    .try_for_each(|op| send(messages, op.map_err(|error| error.to_string())?, out));
                let sent = sent.and_then(|()| check_complete(out));
                Ok(sent.inspect_err(|_| out.truncate(record_start)))
            });
        if out.lacks_memory() {
            // Refusing the record has ended the read, so the next one must find its place anew.
            self.follower.move_to(self.follower.sequence());
            return Ok(());
        }
        read
    }
}

fn send(messages: &Messages, op: RawOp, out: &mut Reply) -> Result<(), String> {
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
