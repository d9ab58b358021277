//! Each subscribed connection has a mailbox, which holds its messages until it fetches them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::pubsub::{Message, end_shard_channels};
use crate::resp::Reply;
use crate::shard::clients::ConnectionHandle;
use crate::shard::context::ShardContext;
use crate::shard::sessions::Session;
use crate::shard::spare_capacity::shrink_table;

/// The mailboxes of the subscribers that are connected to this shard, by client id.
#[derive(Default)]
pub struct Subscribers {
    mailboxes: HashMap<u64, Mailbox>,
}

struct Mailbox {
    messages: Reply,
    /// A message can tell of any earlier write, so it waits for the log as a reply does.
    depends_on: u64,
    connection: Option<Arc<dyn ConnectionHandle>>,
    /// Whether the server has ended the client's last subscription.
    is_unsubscribed: bool,
}

impl Mailbox {
    fn wake(&self) {
        if let Some(connection) = &self.connection {
            connection.wake();
        }
    }
}

impl Subscribers {
    /// Moves the messages that have come for a session into its reply.
    pub(in crate::shard) fn fetch(&mut self, session: &mut Session, context: &ShardContext) {
        if let Some(mailbox) = self.mailboxes.get_mut(&session.client.id) {
            if mailbox.messages.len() > 0 {
                session.reply.append(&mut mailbox.messages);
                session.hold.until_committed(mailbox.depends_on, context);
            }
            if mailbox.is_unsubscribed {
                session.client.is_subscriber = false;
                self.remove(session.client.id, context);
            }
        }
    }

    /// Opens, renews or closes a session's mailbox. It must follow every command before or after
    /// which the session is a subscriber.
    #[cold]
    pub(in crate::shard) fn update(&mut self, session: &Session, context: &ShardContext) {
        if !session.client.is_subscriber {
            return self.remove(session.client.id, context);
        }
        let mailbox = self.mailboxes.entry(session.client.id);
        let mailbox = mailbox.or_insert_with(|| Mailbox {
            messages: Reply::charged_to(session.account.clone()),
            depends_on: 0,
            connection: None,
            is_unsubscribed: false,
        });
        mailbox.messages.protocol = session.reply.protocol;
        mailbox.connection.clone_from(&session.connection);
    }

    /// Ends all subscriptions of a client, and drops its messages.
    pub(in crate::shard) fn remove(&mut self, client_id: u64, context: &ShardContext) {
        self.mailboxes.remove(&client_id);
        let broker = &context.server().broker;
        broker.edit(|broker| broker.unsubscribe_all(client_id));
    }

    /// Ends the subscriptions to shard channels whose slot has left the group, and tells their
    /// clients, as Redis does.
    pub(in crate::shard) fn end_shard_channels(
        &mut self,
        has_left: impl Fn(&[u8]) -> bool,
        context: &ShardContext,
    ) {
        let broker = &context.server().broker;
        for (id, mailbox) in &mut self.mailboxes {
            let len = mailbox.messages.len();
            // Ending a subscription frees more memory than the message about it takes.
            mailbox.messages.begin_overcommit(0);
            let has_more = end_shard_channels(broker, *id, &has_left, &mut mailbox.messages);
            mailbox.is_unsubscribed |= !has_more;
            mailbox.messages.end_overcommit();
            if mailbox.messages.len() > len {
                mailbox.wake();
            }
        }
    }

    /// Gives a message to this shard's subscribers. Returns the other shards that have any.
    pub(super) fn deliver(
        &mut self,
        message: &Message,
        depends_on: u64,
        context: &mut ShardContext,
    ) -> BTreeSet<usize> {
        let limit = context.config().pubsub_buffer_bytes;
        let mut overrun = Vec::new();
        let mut other_shards = BTreeSet::new();
        for (id, pattern) in context.server().broker.read().receivers(message) {
            let shard = context.server().origin_shard(id);
            if shard != context.index() {
                other_shards.insert(shard);
                continue;
            }
            let mailbox = self.mailboxes.get_mut(&id);
            let mailbox = mailbox.expect("every subscriber has a mailbox");
            // A subscriber that keeps up is never refused a short message.
            let len =
                pattern.map_or(0, <[u8]>::len) + message.channel.len() + message.payload.len();
            if mailbox.messages.len() >= limit || !mailbox.messages.has_room(len) {
                overrun.push(id);
                continue;
            }
            message.write(pattern, &mut mailbox.messages);
            mailbox.depends_on = mailbox.depends_on.max(depends_on);
            if mailbox.messages.overflowed() {
                overrun.push(id);
            }
            mailbox.wake();
        }
        for id in overrun {
            self.disconnect_overrun(id, context);
        }
        other_shards
    }

    fn disconnect_overrun(&mut self, id: u64, context: &mut ShardContext) {
        if let Some(mailbox) = self.mailboxes.get(&id) {
            let bytes = mailbox.messages.len();
            tracing::warn!(
                "closing client {id}, which has not read {bytes} bytes of messages and has no room for more"
            );
            context.stats.evicted_clients += 1;
            if let Some(connection) = &mailbox.connection {
                connection.disconnect();
            }
        }
        self.remove(id, context);
    }

    /// Disconnects the subscribers whose messages tell of a record after `released`.
    pub(super) fn drop_unreleased(&mut self, released: u64) {
        for mailbox in self.mailboxes.values_mut() {
            if std::mem::take(&mut mailbox.depends_on) > released && mailbox.messages.len() > 0 {
                mailbox.messages.clear();
                if let Some(connection) = &mailbox.connection {
                    connection.disconnect();
                }
            }
        }
    }

    pub(super) fn shrink(&mut self) {
        shrink_table(&mut self.mailboxes);
        for mailbox in self.mailboxes.values_mut() {
            if mailbox.messages.len() == 0 {
                mailbox.messages.shrink_to_fit();
            }
        }
    }
}
