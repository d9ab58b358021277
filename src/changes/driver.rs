//! The driver runs a connection's change feed. It takes a step only once the previous step's
//! messages are sent, so a consumer that does not read costs nothing.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::deliverable::{last_deliverable, watch_all_shards};
use super::feed::ChangeFeed;
use super::server_feed::ServerFeed;
use crate::resp::{REPLY_BYTES_MAX, Reply};
use crate::runtime::{SYNC_PAUSE, ShardHandle};
use crate::shard::{ChangeSubscription, Session};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A step through a snapshot cannot be retried if memory runs out, so it begins only when this much
/// is free.
const SNAPSHOT_STEP_BYTES: usize = 256 << 10;

/// The feed of a shard's port, or of the server port with the last deliverable record of each shard.
enum Feed {
    Shard(Box<ChangeFeed>),
    Server(Box<ServerFeed>, watch::Receiver<Vec<u64>>),
}

impl Feed {
    /// Whether a step would get further. `deliverable` is for the connection's own shard.
    fn has_work(&self, deliverable: u64) -> bool {
        match self {
            Self::Shard(feed) => feed.has_work(deliverable),
            Self::Server(feed, all) => feed.has_work(&all.borrow()),
        }
    }

    fn step(&mut self, deliverable: u64, now_ms: u64, out: &mut Reply) {
        match self {
            Self::Shard(feed) => feed.step(deliverable, now_ms, out),
            Self::Server(feed, all) => {
                // The shards could not report while the step holds the channel's value.
                let all = all.borrow().clone();
                feed.step(&all, now_ms, out);
            }
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Shard(feed) => feed.has_ended(),
            Self::Server(feed, _) => feed.has_ended(),
        }
    }

    fn is_in_snapshot(&self) -> bool {
        match self {
            Self::Shard(feed) => feed.is_in_snapshot(),
            Self::Server(feed, _) => feed.is_in_snapshot(),
        }
    }

    fn heartbeat(&mut self, out: &mut Reply) {
        match self {
            Self::Shard(feed) => feed.heartbeat(out),
            Self::Server(feed, _) => feed.heartbeat(out),
        }
    }

    fn release_if_dropped(&mut self) {
        match self {
            Self::Shard(feed) => feed.release_if_dropped(),
            Self::Server(feed, _) => feed.release_if_dropped(),
        }
    }
}

/// The state of one subscribed connection: its feed, and when that feed next has something to do.
pub struct FeedDriver {
    /// The feed, which is `None` while a step runs on the blocking pool.
    feed: Option<Feed>,
    /// Whether the first step, which writes the reply to `CHANGES SUBSCRIBE`, is still to come.
    pub is_new: bool,
    /// Whether the consumer gets only records that enough replicas have confirmed.
    wants_committed: bool,
    next_heartbeat: Instant,
    next_sync: Instant,
    /// The memory needed for the record that the last step had no room for.
    wanted_bytes: Option<usize>,
}

impl FeedDriver {
    pub fn new(handle: &ShardHandle, subscription: ChangeSubscription) -> Self {
        let shard = handle.shard.borrow();
        let dir = shard.log().data_dir().expect("the command checked").clone();
        let wants_committed = subscription.wants_committed;
        let feed = ChangeFeed::new(dir, shard.index(), subscription);
        Self::of(Feed::Shard(Box::new(feed)), wants_committed)
    }

    pub fn for_server(handle: &ShardHandle, feed: Box<ServerFeed>, wants_committed: bool) -> Self {
        let deliverable = watch_all_shards(handle, wants_committed);
        Self::of(Feed::Server(feed, deliverable), wants_committed)
    }

    fn of(feed: Feed, wants_committed: bool) -> Self {
        Self {
            is_new: true,
            wants_committed,
            feed: Some(feed),
            next_heartbeat: Instant::now() + HEARTBEAT_INTERVAL,
            next_sync: Instant::now(),
            wanted_bytes: None,
        }
    }

    fn feed(&self) -> &Feed {
        self.feed.as_ref().expect("no step is under way")
    }

    pub fn has_ended(&self) -> bool {
        self.feed().has_ended()
    }

    /// Waits until `step` has something to do. The call is cancel safe.
    pub async fn ready(&mut self, handle: &ShardHandle) {
        loop {
            let progress = handle.progress.notified();
            let deliverable = last_deliverable(&handle.shard.borrow(), self.wants_committed);
            let last = handle.shard.borrow().log().last_sequence();
            let now = Instant::now();
            if self.feed().has_work(deliverable) || now >= self.next_heartbeat {
                return;
            }
            let sent = match self.feed.as_mut().expect("no step is under way") {
                Feed::Shard(feed) => feed.sequence(),
                Feed::Server(_, all) => {
                    tokio::select! {
                        Ok(()) = all.changed() => {}
                        () = sleep_until(self.next_heartbeat) => {}
                    }
                    continue;
                }
            };
            let is_waiting = last > sent;
            if is_waiting && now < self.next_sync {
                sleep_until(self.next_sync).await;
                continue;
            }
            if is_waiting && handle.shard.borrow_mut().db.log_mut().request_sync() {
                self.next_sync = now + SYNC_PAUSE;
                handle.request_end_of_iteration();
            }
            tokio::select! {
                () = progress => {}
                () = sleep_until(self.next_heartbeat) => {}
            }
        }
    }

    /// Runs while messages wait to be sent, and releases the feed's snapshot if the log drops the
    /// feed.
    pub async fn release_snapshot_while_stalled(&mut self) -> Infallible {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            if let Some(feed) = &mut self.feed {
                feed.release_if_dropped();
            }
        }
    }

    /// Takes a step, once the budget for clients' buffers has room for it.
    pub async fn step(&mut self, handle: &ShardHandle, session: &mut Session) -> io::Result<()> {
        let granted_bytes = self.wanted_bytes.take();
        let granted_bytes =
            granted_bytes.or(self.feed().is_in_snapshot().then_some(SNAPSHOT_STEP_BYTES));
        if let Some(bytes) = granted_bytes {
            // A consumer could never get past a record that is larger than the whole budget. Such a
            // consumer overcommits instead, which makes all others wait, so only one does that at a
            // time.
            let limit = handle.shard.borrow().server().buffer_budget.limit();
            let awaited_bytes = if bytes > limit { limit / 2 } else { bytes };
            handle.await_buffer_room(session, awaited_bytes).await?;
            session.reply.begin_overcommit(bytes);
        }
        let stepped = self.read_changes(handle, &mut session.reply).await;
        session.reply.end_overcommit();
        stepped
    }

    async fn read_changes(&mut self, handle: &ShardHandle, reply: &mut Reply) -> io::Result<()> {
        handle.shard.borrow_mut().read_clock();
        let deliverable = last_deliverable(&handle.shard.borrow(), self.wants_committed);
        let now_ms = handle.shard.borrow().context.now_ms();
        let mut feed = self.feed.take().expect("no step is under way");
        if feed.has_work(deliverable) {
            let mut out = std::mem::take(reply);
            // A consumer could never get past a record that a lower limit refuses.
            out.begin_reply(REPLY_BYTES_MAX);
            (feed, *reply) = spawn_blocking(move || {
                feed.step(deliverable, now_ms, &mut out);
                (feed, out)
            })
            .await?;
            self.wanted_bytes = reply.take_shortage();
        }
        if Instant::now() >= self.next_heartbeat && !feed.has_ended() {
            feed.heartbeat(reply);
            self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        }
        self.feed = Some(feed);
        Ok(())
    }
}
