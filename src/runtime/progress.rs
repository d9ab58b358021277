//! Tasks that wait for a shard are woken when it has made progress, and then check their condition.

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::shard::{ReleaseState, Shard};

/// The tasks that wait for one shard. Held replies wait apart from the others, because there can be
/// one for every client, and most syncs and acknowledgements in a managed group release none.
#[derive(Default)]
pub struct Progress {
    tasks: Notify,
    held_replies: Notify,
}

impl Progress {
    /// Returns a future that ends at the shard's next progress, or else at its next tick.
    #[inline]
    pub fn notified(&self) -> Notified<'_> {
        self.tasks.notified()
    }

    /// Works like `notified`, for a task that only waits until a reply is released.
    #[inline]
    pub(super) fn release_notified(&self) -> Notified<'_> {
        self.held_replies.notified()
    }

    pub fn notify_waiters(&self) {
        self.tasks.notify_waiters();
        self.held_replies.notify_waiters();
    }

    /// Works like `notify_waiters`, but leaves the held replies asleep if the shard's release state
    /// is still `before`.
    pub fn notify_since(&self, before: ReleaseState, shard: &Shard) {
        self.tasks.notify_waiters();
        if shard.release_state() != before {
            self.held_replies.notify_waiters();
        }
    }
}
