//! The feed of all shards takes turns in reading their logs, and keeps to the barriers between them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::barrier::{Barrier, barrier_of, is_migration_within_server, writes_before};
use super::position::{ShardPosition, flush_id_before, note_overtaken_migrations};
use crate::changes::feed::{
    STEP_BYTES, end_step, send_record, send_snapshot_part, skip_dropped_bookkeeping,
};
use crate::changes::messages::{MessageWriter, resync};
use crate::log::{DataDir, FollowError, Follower, FollowerKind, VisitResult};
use crate::record::{Cursor, Op, ShardEdit};
use crate::resp::Reply;
use crate::shard::{ChangeSubscription, FeedStart, ServerState};
use crate::snapshot::SnapshotStream;

/// The shards' acknowledgements are separate records, so a crash can leave such a position, and a
/// user can join one from the cursors of several feeds.
const SPLIT_CURSOR: &str = "the cursor is past a flush or a migration on only some of the shards";

/// One subscription's positions in the logs of all shards.
pub struct ServerFeed {
    server: Arc<ServerState>,
    /// The name of the server's group, followed by a slash, or `None` outside a cluster.
    group_prefix: Option<String>,
    shards: Vec<ShardPosition>,
    /// The shard that is read next.
    turn: usize,
    /// How the feed starts. The first step takes this, and replies to the subscription.
    start: Option<FeedStart>,
    /// The id of the last flush that the consumer knows of. Some shards' snapshots can be from
    /// before that flush. The feed then skips them, and first skips their records up to the flush.
    flush_id: u64,
    /// The reason why the feed must end with `resync`, once that is known.
    resync_reason: Option<&'static str>,
    messages: MessageWriter,
    has_ended: bool,
}

impl ServerFeed {
    /// Opens the feed from each shard's version of the subscription, in the order of the shards.
    pub fn open(
        dir: &Arc<DataDir>,
        server: Arc<ServerState>,
        group: Option<String>,
        mut subscriptions: Vec<ChangeSubscription>,
    ) -> Result<Self, FollowError> {
        let starts = Vec::from_iter(subscriptions.iter().map(|subscription| subscription.start));
        let subscription = subscriptions.swap_remove(0);
        let mut shards = Vec::new();
        for (shard, start) in starts.iter().enumerate() {
            let sequence = start.sequence(dir, shard);
            let kind = FollowerKind::Subscription;
            let mut follower = Follower::after(dir.clone(), shard, sequence, kind);
            let snapshot = match start {
                FeedStart::Snapshot => SnapshotStream::open(&mut follower)?,
                FeedStart::After { .. } => {
                    skip_dropped_bookkeeping(&mut follower);
                    None
                }
                FeedStart::Lost(_) => None,
            };
            shards.push(ShardPosition {
                follower,
                snapshot,
                barrier: None,
                flush_id: 0,
                overtaken: Vec::new(),
            });
        }
        let is_from_snapshots = matches!(starts[0], FeedStart::Snapshot);
        if !is_from_snapshots {
            note_overtaken_migrations(&mut shards, &server);
        }
        let is_lost = starts
            .iter()
            .any(|start| matches!(start, FeedStart::Lost(_)));
        for (shard, position) in shards.iter_mut().enumerate() {
            match flush_id_before(dir, &server, shard, position.follower.sequence()) {
                Ok(id) => position.flush_id = id,
                // The first read of this log reports the same fault, in its place in the feed.
                Err(FollowError::Dropped) => {}
                Err(FollowError::Storage(error)) if error.is_stored_damage() => {
                    position.flush_id = server.flushes.synced_id(shard);
                }
                Err(error) => return Err(error),
            }
        }
        let flush_id = shards.iter().map(|at| at.flush_id).max().unwrap_or(0);
        for position in shards.iter_mut().filter(|at| at.flush_id < flush_id) {
            position.snapshot = None;
        }
        let is_split = !is_from_snapshots && shards.iter().any(|at| at.flush_id < flush_id);
        let is_rewound = |start: &&FeedStart| {
            matches!(
                start,
                FeedStart::After {
                    is_rewound: true,
                    ..
                }
            )
        };
        let start = match starts.iter().find(is_rewound) {
            _ if is_lost => FeedStart::Lost(0),
            Some(rewound) => *rewound,
            None => starts[0],
        };
        let cursor = Cursor {
            generation: Some(dir.generation()),
            shard: 0,
            sequence: 0,
        };
        Ok(Self {
            server,
            group_prefix: group.map(|name| name + "/"),
            shards,
            turn: 0,
            start: Some(start),
            flush_id,
            resync_reason: is_split.then_some(SPLIT_CURSOR),
            messages: MessageWriter::new(subscription, cursor),
            has_ended: false,
        })
    }

    fn dir(&self) -> &DataDir {
        self.shards[0].follower.dir()
    }

    /// Whether a step would get further, if each shard may be read up to its `deliverable` record.
    pub fn has_work(&self, deliverable: &[u64]) -> bool {
        if self.awaits_snapshot_commit(deliverable) {
            return self.start.is_some() || self.dir().is_retired();
        }
        self.is_in_snapshot()
            || self.resync_reason.is_some()
            || self.dir().is_retired()
            || self.reached_flush().is_some()
            || (0..self.shards.len()).any(|shard| self.can_read(shard, deliverable))
    }

    /// Whether a snapshot that is still to be sent holds a record that may not be delivered yet.
    fn awaits_snapshot_commit(&self, deliverable: &[u64]) -> bool {
        let mut shards = self.shards.iter().zip(deliverable);
        shards.any(|(at, last)| at.snapshot.is_some() && at.follower.sequence() > *last)
    }

    /// Whether the next step sends a part of a snapshot, which cannot be taken back and read again.
    pub fn is_in_snapshot(&self) -> bool {
        self.start.is_some() || self.shards.iter().any(|at| at.snapshot.is_some())
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Closes the snapshots once any log can no longer be continued. The next step ends the feed.
    pub fn release_if_dropped(&mut self) {
        if self.is_dropped() {
            self.shards.iter_mut().for_each(|at| at.snapshot = None);
        }
    }

    /// Whether some shard has not yet come to the last flush that the consumer knows of.
    fn is_before_flush(&self) -> bool {
        self.shards.iter().any(|at| at.flush_id < self.flush_id)
    }

    fn is_dropped(&self) -> bool {
        self.shards.iter().any(|at| at.follower.is_dropped())
    }

    /// Tells the consumer that everything up to the cursor has been sent, unless that is not true.
    pub fn heartbeat(&mut self, out: &mut Reply) {
        let is_whole =
            !self.is_in_snapshot() && !self.is_before_flush() && self.resync_reason.is_none();
        if is_whole && !self.is_dropped() {
            self.update_cursor();
            self.messages.heartbeat(out);
        }
    }

    fn sequences(&self) -> Vec<u64> {
        self.shards
            .iter()
            .map(|at| at.follower.sequence())
            .collect()
    }

    fn update_cursor(&mut self) {
        let sequences = self.sequences();
        self.messages.move_to_all(&sequences);
    }

    /// Adds a bounded amount of messages to `out`, as `ChangeFeed::step` does.
    pub fn step(&mut self, deliverable: &[u64], now_ms: u64, out: &mut Reply) {
        self.messages.now = now_ms;
        let generation = self.dir().generation();
        self.messages.set_generation(generation);
        let stepped = self.send_more(deliverable, out);
        self.has_ended |= end_step(self.dir(), stepped, out);
        if self.messages.has_marks && !self.has_ended {
            self.heartbeat(out);
        }
    }

    fn send_more(&mut self, deliverable: &[u64], out: &mut Reply) -> Result<(), FollowError> {
        if let Some(start) = self.start.take() {
            self.update_cursor();
            self.has_ended = !self.messages.begin(start, out);
            return Ok(());
        }
        if self.is_dropped() {
            return Err(FollowError::Dropped);
        }
        if let Some(reason) = self.resync_reason {
            out.begin_overcommit(0);
            resync(reason, out);
            self.has_ended = true;
            return Ok(());
        }
        if self.awaits_snapshot_commit(deliverable) {
            return Ok(());
        }
        if let Some(at) = self.shards.iter_mut().find(|at| at.snapshot.is_some()) {
            return send_snapshot_part(&mut at.snapshot, at.follower.dir(), &self.messages, out);
        }
        if let Some(id) = self.reached_flush() {
            self.send_flush(id, out);
            return Ok(());
        }
        let enough = out.len() + STEP_BYTES as usize;
        for _ in 0..self.shards.len() {
            let shard = self.turn;
            if self.can_read(shard, deliverable) {
                self.read(shard, deliverable[shard], out)?;
            }
            // A record that has found no memory is read again first, with the memory that it needs.
            if out.lacks_memory() || self.resync_reason.is_some() {
                break;
            }
            self.turn = (shard + 1) % self.shards.len();
            if out.len() >= enough {
                break;
            }
        }
        Ok(())
    }

    fn can_read(&self, shard: usize, deliverable: &[u64]) -> bool {
        self.shards[shard].follower.sequence() < deliverable[shard]
            && (self.shards[shard].flush_id < self.flush_id || !self.is_before_flush())
            && match self.shards[shard].barrier {
                None => true,
                Some(Barrier::Resync(_)) => false,
                Some(Barrier::Flush(_)) => false,
                Some(Barrier::Migration { .. }) => !self.awaits_source(shard),
            }
    }

    /// Whether a shard waits for the source of a migration, and that source can still come so far.
    /// After a repair with loss it may lack those records, or wait in turn. A wait that can never end
    /// is ignored, so that the feed cannot deadlock. The loop follows the chain of waits.
    fn awaits_source(&self, mut shard: usize) -> bool {
        for hops in 0..self.shards.len() {
            let (source, sequence) = match self.shards[shard].barrier {
                Some(Barrier::Migration { source, sequence }) => (source, sequence),
                Some(Barrier::Flush(_)) => return false,
                None | Some(Barrier::Resync(_)) => return true,
            };
            let Some(status) = self.server.shards.get(source) else {
                return hops > 0;
            };
            // On a replica, the records that the source lacks are still on their way.
            let lacks_records =
                status.takes_writes.load(Acquire) && status.last_sequence.load(Acquire) < sequence;
            if self.shards[source].follower.sequence() >= sequence || lacks_records {
                return hops > 0;
            }
            shard = source;
        }
        false
    }

    /// Returns the id of the next flush, once all logs have come to a flush.
    fn reached_flush(&self) -> Option<u64> {
        let next_id = |at: &ShardPosition| match at.barrier {
            Some(Barrier::Flush(id)) => Some(id),
            _ => None,
        };
        // `None` is the least value.
        self.shards.iter().map(next_id).min()?
    }

    /// Passes the flush on all shards at once. A shard that a promotion has taken past several
    /// flushes with one record stays before that record until the last of them.
    fn send_flush(&mut self, id: u64, out: &mut Reply) {
        for at in &mut self.shards {
            if at.barrier == Some(Barrier::Flush(id)) {
                at.follower.move_to(at.follower.sequence() + 1);
                at.barrier = None;
            }
            at.flush_id = id;
        }
        self.flush_id = id;
        self.update_cursor();
        out.begin_overcommit(0);
        self.messages
            .change(Op::of_shard(b"", ShardEdit::Flush), out);
    }

    /// Sends a shard's next records, up to its next barrier.
    fn read(&mut self, shard: usize, deliverable: u64, out: &mut Reply) -> Result<(), FollowError> {
        let mut sequences = self.sequences();
        let Self {
            messages,
            group_prefix,
            flush_id: known_flush_id,
            ..
        } = self;
        let ShardPosition {
            follower,
            barrier,
            flush_id,
            overtaken,
            ..
        } = &mut self.shards[shard];
        let mut lifted = barrier.take();
        let read = follower.read(deliverable, STEP_BYTES, |record| -> VisitResult {
            let is_overtaken = overtaken
                .iter()
                .any(|migration| writes_before(&record, migration));
            let found = barrier_of(&record, group_prefix.as_deref())
                .or(is_overtaken.then_some(Barrier::Resync(SPLIT_CURSOR)));
            let is_lifted = lifted.take().is_some();
            match found {
                Some(Barrier::Flush(id)) if id <= *known_flush_id => {
                    *flush_id = id;
                    return Ok(Ok(()));
                }
                // This shard has no record of its own for the flush that the consumer knows of.
                Some(Barrier::Flush(_)) => *flush_id = *known_flush_id,
                _ if *flush_id < *known_flush_id => return Ok(Ok(())),
                Some(Barrier::Migration { .. }) if is_lifted => return Ok(Ok(())),
                Some(Barrier::Migration { .. } | Barrier::Resync(_)) => {}
                None if is_migration_within_server(&record) => return Ok(Ok(())),
                None => {
                    sequences[shard] = record.sequence;
                    messages.move_to_all(&sequences);
                    return Ok(send_record(messages, &record, out));
                }
            }
            *barrier = found;
            Ok(Err("a record that waits for another shard".into()))
        });
        if barrier.is_none() && !out.lacks_memory() {
            return read;
        }
        // Refusing the record has ended the read, so the next read must seek to its position again.
        follower.move_to(follower.sequence());
        if let Some(Barrier::Resync(reason)) = *barrier {
            self.resync_reason = Some(reason);
        }
        Ok(())
    }
}
