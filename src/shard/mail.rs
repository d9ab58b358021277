//! Carries published messages to the connections that listen.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::spare_memory::shrink_table;
use super::{Peer, Session, Shard};
use crate::commands::{Command, Host, Message, Notifier, Run, end_shard_channels};
use crate::resp::{Reply, Request};
use crate::routing::hash_slot;

/// By client id, for each connection that listens.
pub type Mailboxes = HashMap<u64, Mailbox>;

pub struct Mailbox {
    messages: Reply,
    /// A message can tell of any write before it, so it waits as a reply would.
    depends_on: u64,
    peer: Option<Arc<dyn Peer>>,
    /// Its last subscription has been ended for it.
    is_over: bool,
}

impl Shard {
    /// Adds the messages that have come for a session to its reply.
    pub fn fetch_mail(&mut self, session: &mut Session) {
        if let Some(mailbox) = self.mailboxes.get_mut(&session.client.id) {
            session.reply.append(&mut mailbox.messages);
            session.depends_on = session.depends_on.max(mailbox.depends_on);
            if mailbox.is_over {
                session.client.is_listening = false;
                self.close_mailbox(session.client.id);
            }
        }
    }

    /// As in Redis, those who listen to a shard channel are told when its slot has left.
    pub(super) fn end_foreign_subscriptions(&mut self) {
        let (host, broker) = (&self.host, &self.host.commons.broker);
        for (id, mailbox) in &mut self.mailboxes {
            let is_foreign = |name: &[u8]| host.check_group_has(hash_slot(name)).is_err();
            let len = mailbox.messages.len();
            // The subscriptions that end here free more than telling of it takes.
            mailbox.messages.begin_overcommit(0);
            mailbox.is_over |= !end_shard_channels(broker, *id, is_foreign, &mut mailbox.messages);
            mailbox.messages.end_overcommit();
            if mailbox.messages.len() > len {
                mailbox.peer.iter().for_each(|peer| peer.wake());
            }
        }
    }

    /// To be called after each command that found the session listening, or left it so.
    #[cold]
    pub(super) fn keep_mailbox(&mut self, session: &Session) {
        if session.client.is_listening {
            let mailbox = self.mailboxes.entry(session.client.id);
            let mailbox = mailbox.or_insert_with(|| Mailbox {
                messages: Reply::charged_to(session.account.clone()),
                depends_on: 0,
                peer: None,
                is_over: false,
            });
            mailbox.messages.protocol = session.reply.protocol;
            mailbox.peer.clone_from(&session.peer);
        } else {
            self.close_mailbox(session.client.id);
        }
    }

    pub(super) fn close_mailbox(&mut self, client_id: u64) {
        self.mailboxes.remove(&client_id);
        (self.host.commons.broker).edit(|broker| broker.forget(client_id));
    }

    pub(super) fn shrink_mailboxes(&mut self) {
        shrink_table(&mut self.mailboxes);
        for mailbox in self.mailboxes.values_mut() {
            if mailbox.messages.len() == 0 {
                mailbox.messages.shrink_to_fit();
            }
        }
    }

    #[inline]
    fn notifier(&self) -> Option<Notifier> {
        let classes = self.config().notify_keyspace_events;
        Notifier::new(classes).filter(|_| self.host.commons.broker.has_listeners())
    }

    /// Drafts the notifications for a command's ops, which must not have been applied yet.
    #[inline]
    pub(super) fn notify_of_command(
        &mut self,
        db: u8,
        command: &Command,
        request: Request,
        ops_start: usize,
    ) {
        if let Some(mut notifier) = self.notifier() {
            let run = Run {
                keyspace: &self.keyspace,
                now: self.now_ms(),
                db,
                command,
                request,
            };
            notifier.command(&run, self.draft.ops.since(ops_start));
            self.draft.messages.append(&mut notifier.messages);
        }
    }

    /// They go ahead of the command's own, as their record does.
    pub(super) fn notify_of_removals(&mut self) {
        if let Some(mut notifier) = self.notifier() {
            let is_emptied = |db, key: &[u8]| self.emptied_hashes.contains(&(db, key.into()));
            notifier.removals(self.removals.since(0), is_emptied);
            self.draft.messages.splice(..0, notifier.messages);
        }
    }

    /// Sends what the command or transaction that has just succeeded has published.
    #[cold]
    pub(super) fn post_messages(&mut self) {
        // After a failure no record will be released, and a message must not wait for ever.
        let depends_on = self.host.journal.needed_to_show(self.last_sequence());
        let depends_on = depends_on.unwrap_or(0);
        for message in std::mem::take(&mut self.draft.messages) {
            let message = Arc::new(message);
            for shard in self.deliver(&message, depends_on) {
                self.relay_message(shard, message.clone(), depends_on);
            }
        }
    }

    /// Gives a message to this shard's listeners, and says which other shards have any.
    pub(super) fn deliver(&mut self, message: &Message, depends_on: u64) -> BTreeSet<usize> {
        let limit = self.config().pubsub_buffer_bytes;
        let (mut overrun, mut others) = (Vec::new(), BTreeSet::new());
        for (id, pattern) in self.host.commons.broker.read().receivers(message) {
            if self.commons().home_of(id) != self.index() {
                others.insert(self.commons().home_of(id));
                continue;
            }
            let mailbox = self.mailboxes.get_mut(&id).expect("a listener has one");
            // A short message is never refused to a subscriber that keeps up.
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
            mailbox.peer.iter().for_each(|peer| peer.wake());
        }
        for id in overrun {
            if let Some(mailbox) = self.mailboxes.get(&id) {
                let bytes = mailbox.messages.len();
                tracing::warn!(
                    "closing client {id}, which has not read {bytes} bytes of messages and has no room for more"
                );
                self.host.stats.evicted_clients += 1;
                mailbox.peer.iter().for_each(|peer| peer.disconnect());
            }
            self.close_mailbox(id);
        }
        others
    }
}
