//! Observers are the parts of a shard that must learn of every committed write.
//!
//! The commit path calls [`Observers::on_commit`] once for each write, after it has applied and
//! logged the ops. To add an observer, give it a file in this folder, a field in [`Observers`] and
//! a line in `on_commit`. The line's place there decides which origins it sees. Expiries and
//! evictions come apart from the other ops, in `CommittedWrite::removals`.
//!
//! An observer sees ops, and the data after them. Cancelling cache fills and naming a command's
//! keyspace events take the command itself, and so happen before the commit, in `exec::handler`.

mod blocked_clients;
mod change_capture;
mod definitions;
mod peer_messages;
mod recent_writes;
mod relay;
mod subscribers;
mod watches;

use std::collections::BTreeSet;

use self::blocked_clients::BlockedClients;
pub use self::blocked_clients::{BlockedCommand, DbKey, Ticket};
pub use self::change_capture::ChangeCapture;
use self::definitions::DefinitionPublisher;
use self::peer_messages::PeerMessages;
use self::recent_writes::RecentWrites;
use self::relay::Relay;
pub use self::relay::RelayMessage;
use self::subscribers::Subscribers;
use self::watches::Watches;
use super::context::ShardContext;
use super::origin::Origin;
use super::sessions::WatchedKey;
use crate::pubsub::{Message, Notifier};
use crate::record::{self, Op};
use crate::routing::SlotRange;
use crate::store::Keyspace;

/// `Observers` groups everything in a shard that watches its committed writes.
#[derive(Default)]
pub struct Observers {
    pub(super) watches: Watches,
    pub blocked: BlockedClients,
    pub recent_writes: RecentWrites,
    /// This is set during the last rounds of a migration out of this shard.
    pub capture: Option<Box<ChangeCapture>>,
    pub definitions: DefinitionPublisher,
    pub(super) subscribers: Subscribers,
    /// The messages that the observers have for other shards.
    pub(super) relay: Relay,
    /// The published messages that wait to leave for other servers.
    pub(super) peer_messages: PeerMessages,
}

/// A `CommittedWrite` is a write that has just been applied and appended to the log.
pub struct CommittedWrite<'w> {
    pub origin: Origin,
    /// The encoded expiries and evictions that were logged ahead of `ops`.
    pub removals: &'w [u8],
    /// The keys in `removals` that have gone with their last field, not by their own deadline.
    pub emptied_hashes: &'w BTreeSet<DbKey>,
    pub ops: &'w [u8],
    /// This is false if `ops` certainly hold no edit of a consumer or a definition.
    pub has_bookkeeping: bool,
    pub keyspace: &'w Keyspace,
    /// The record that must be released before a client is told of this write.
    pub depends_on: u64,
}

impl Observers {
    /// Tells each observer of a write, as far as that kind of write concerns it.
    #[inline]
    pub(super) fn on_commit(&mut self, write: &CommittedWrite, context: &mut ShardContext) {
        if write.has_bookkeeping && context.index() == 0 {
            let stored = write.keyspace.definitions();
            self.definitions
                .on_write(decoded(write.ops), stored, write.depends_on);
        }
        // No client can see the keys of a migration yet, and internal records have no keys.
        if let Origin::Migration | Origin::Internal(_) = write.origin {
            return;
        }
        self.watches.on_write(decoded(write.ops));
        self.blocked.on_write(decoded(write.ops));
        // The primary has notified its own clients, and a replica is never a migration's source.
        if !write.origin.is_local() {
            return;
        }
        self.recent_writes.on_write(decoded(write.ops));
        if let Some(capture) = &mut self.capture {
            capture.on_write(write.removals);
            capture.on_write(write.ops);
        }
        if !write.removals.is_empty() {
            self.on_removals(write, context);
        }
    }

    fn on_removals(&mut self, write: &CommittedWrite, context: &mut ShardContext) {
        // For `WATCH`, a key changes at its deadline, whenever its expiry is logged.
        if write.origin == Origin::Eviction {
            self.watches.on_write(decoded(write.removals));
        }
        self.blocked.on_write(decoded(write.removals));
        if let Some(mut notifier) = Self::notifier(context) {
            let is_emptied = |db, key: &[u8]| write.emptied_hashes.contains(&(db, key.into()));
            notifier.add_removals(decoded(write.removals), is_emptied);
            self.publish(notifier.into_messages(), write.depends_on, context);
        }
    }

    /// Returns a builder of keyspace notifications, unless they are off or nobody is subscribed.
    #[inline]
    pub(super) fn notifier(context: &ShardContext) -> Option<Notifier> {
        let notifier = Notifier::new(context.config().notify_keyspace_events);
        notifier.filter(|_| context.server().broker.has_subscribers())
    }

    /// Sends messages to their subscribers on all shards and to other servers, once record
    /// `depends_on` is released.
    #[cold]
    pub(super) fn publish(
        &mut self,
        messages: Vec<Message>,
        depends_on: u64,
        context: &mut ShardContext,
    ) {
        for message in messages {
            let message = std::sync::Arc::new(message);
            self.peer_messages.hold(&message, depends_on, context);
            for shard in self.subscribers.deliver(&message, depends_on, context) {
                let server = context.server();
                self.relay
                    .send_published(server, shard, message.clone(), depends_on);
            }
        }
    }

    /// Gives a message that was published on another server to this shard's subscribers.
    pub fn deliver_from_peer(&mut self, message: &Message, context: &mut ShardContext) {
        self.subscribers.deliver(message, 0, context);
    }

    /// Ends the watch on a key, on whichever shard counts its writes.
    pub(super) fn unwatch(&mut self, watched: WatchedKey, context: &ShardContext) {
        if watched.shard == context.index() {
            self.watches.unwatch(watched);
        } else {
            self.relay.send_unwatch(watched);
        }
    }

    /// Takes a message from another shard's relay.
    pub(super) fn receive(&mut self, message: RelayMessage, context: &mut ShardContext) {
        match message {
            RelayMessage::Published(message) => {
                self.subscribers.deliver(&message, 0, context);
                Relay::note_arrival(context.server(), &message);
            }
            RelayMessage::Unwatch(watched) => self.watches.unwatch(watched),
        }
    }

    /// Invalidates the watches on the keys of slots that are leaving the shard, and has the
    /// commands that are blocked on those keys start again.
    pub fn on_slots_leaving(&mut self, slots: SlotRange) {
        self.watches.invalidate(slots);
        self.blocked.retry_slots(slots);
    }

    /// Drops the messages that wait for a record after `released`, because the log is being replaced
    /// and that record may be gone.
    pub(super) fn drop_unreleased(&mut self, released: u64, context: &ShardContext) {
        self.subscribers.drop_unreleased(released);
        self.relay.drop_unreleased(released, context.server());
        self.peer_messages.drop_unreleased(released, context);
    }

    pub(super) fn shrink(&mut self) {
        self.watches.shrink();
        self.blocked.shrink();
        self.subscribers.shrink();
        self.relay.shrink();
        self.peer_messages.shrink();
    }
}

/// Decodes ops lazily, so that an idle observer costs nothing.
#[inline]
fn decoded(ops: &[u8]) -> impl Iterator<Item = Op<'_>> {
    record::ops(ops).map(|op| {
        op.and_then(|op| op.decode())
            .expect("the op has been applied")
    })
}
