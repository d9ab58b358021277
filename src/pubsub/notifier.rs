//! Keyspace notifications are events, sent as messages on the channels that Redis has for them.

use super::message::Message;
use super::message::SubscriptionKind::{Channel, ShardChannel};
use crate::config::EventClasses as Class;
use crate::record::{Cause, Change, Op};

/// A builder of the messages for the events that `notify-keyspace-events` asks for.
pub struct Notifier {
    wanted: Class,
    messages: Vec<Message>,
}

impl Notifier {
    /// Returns `None` if the setting names neither the keyspace nor the keyevent channels.
    #[inline]
    pub fn new(wanted: Class) -> Option<Self> {
        let messages = Vec::new();
        wanted
            .intersects(Class::KEYSPACE | Class::KEYEVENT)
            .then_some(Self { wanted, messages })
    }

    /// Adds the events of expiries and evictions. `is_emptied` returns whether a hash was deleted
    /// because its last field expired.
    pub fn add_removals<'a>(
        &mut self,
        ops: impl Iterator<Item = Op<'a>>,
        is_emptied: impl Fn(u8, &[u8]) -> bool,
    ) {
        for op in ops {
            let (class, name) = match (op.cause, op.change) {
                (Cause::Eviction, _) => (Class::EVICTED, "evicted"),
                (_, Change::Hash(_)) => (Class::HASH, "hexpired"),
                _ if is_emptied(op.db, op.key) => {
                    self.add(Class::HASH, "hexpired", op.db, op.key);
                    (Class::GENERIC, "del")
                }
                _ => (Class::EXPIRED, "expired"),
            };
            self.add(class, name, op.db, op.key);
        }
    }

    /// Adds the messages of one event, if its class is wanted.
    pub fn add(&mut self, class: Class, name: &str, db: u8, key: &[u8]) {
        for (side, prefix, subject, payload) in [
            (Class::KEYSPACE, "keyspace", key, name.as_bytes()),
            (Class::KEYEVENT, "keyevent", name.as_bytes(), key),
        ] {
            if self.wanted.contains(side | class) {
                let channel = [format!("__{prefix}@{db}__:").as_bytes(), subject].concat();
                self.messages
                    .extend([Channel, ShardChannel].map(|kind| Message {
                        kind,
                        channel: channel[..].into(),
                        payload: payload.into(),
                        is_local: true,
                    }));
            }
        }
    }

    pub fn into_messages(self) -> Vec<Message> {
        self.messages
    }
}
