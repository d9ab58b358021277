//! Drives a connection's change feed. It takes a step only once the last one's messages are sent,
//! so a consumer that does not read costs nothing.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use crate::changes::Feed;
use crate::commands::Subscription;
use crate::resp::{REPLY_BYTES_MAX, Reply};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A consumer or a replica that keeps up asks for a sync no more often than this.
pub const SYNC_PAUSE: Duration = Duration::from_millis(2);

pub struct Delivery {
    /// `None` while a thread has it.
    feed: Option<Feed>,
    /// Its first step gives the reply to the command.
    pub is_new: bool,
    is_committed: bool,
    next_heartbeat: Instant,
    next_sync: Instant,
}

impl Delivery {
    pub fn new(shared: &Shared, subscription: Subscription) -> Self {
        let shard = shared.shard.borrow();
        let dir = shard.data_dir().expect("the command checked").clone();
        Self {
            is_new: true,
            is_committed: subscription.is_committed,
            feed: Some(Feed::new(dir, shard.index(), subscription)),
            next_heartbeat: Instant::now() + HEARTBEAT,
            next_sync: Instant::now(),
        }
    }

    fn feed(&self) -> &Feed {
        self.feed.as_ref().expect("no step is under way")
    }

    pub fn has_ended(&self) -> bool {
        self.feed().has_ended()
    }

    /// Waits until `step` has something to do. It can be cancelled.
    pub async fn ready(&mut self, shared: &Shared) {
        loop {
            let progress = shared.progress.notified();
            let (synced, last) = {
                let shard = shared.shard.borrow();
                (shard.deliverable(self.is_committed), shard.last_sequence())
            };
            let now = Instant::now();
            if self.feed().has_work(synced) || now >= self.next_heartbeat {
                return;
            }
            let is_waiting = last > self.feed().sequence();
            if is_waiting && now < self.next_sync {
                sleep_until(self.next_sync).await;
                continue;
            }
            if is_waiting && shared.shard.borrow_mut().hasten_sync() {
                self.next_sync = now + SYNC_PAUSE;
                shared.turn_is_over.notify_one();
            }
            tokio::select! {
                () = progress => {}
                () = sleep_until(self.next_heartbeat) => {}
            }
        }
    }

    /// To run while messages wait to be sent.
    pub async fn watch_while_stalled(&mut self) -> Infallible {
        loop {
            sleep(HEARTBEAT).await;
            self.feed.iter_mut().for_each(Feed::release_if_dropped);
        }
    }

    pub async fn step(&mut self, shared: &Shared, reply: &mut Reply) -> io::Result<()> {
        let (synced, now_ms) = {
            let mut shard = shared.shard.borrow_mut();
            shard.read_clock();
            (shard.deliverable(self.is_committed), shard.now_ms())
        };
        let mut feed = self.feed.take().expect("no step is under way");
        if feed.has_work(synced) {
            let mut out = std::mem::take(reply);
            // A consumer could never get past a record that a lower limit refuses.
            out.allow(REPLY_BYTES_MAX);
            (feed, *reply) = spawn_blocking(move || {
                feed.step(synced, now_ms, &mut out);
                (feed, out)
            })
            .await?;
        }
        if Instant::now() >= self.next_heartbeat && !feed.has_ended() {
            feed.heartbeat(reply);
            self.next_heartbeat = Instant::now() + HEARTBEAT;
        }
        self.feed = Some(feed);
        Ok(())
    }
}
