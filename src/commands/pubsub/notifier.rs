//! Keyspace notifications: events, as messages on the channels that Redis has for them.

use super::events::Run;
use super::{Channel, Message, ShardChannel};
use crate::config::EventClasses as Class;
use crate::record::{Cause, Change, RawOp};

pub struct Notifier {
    wanted: Class,
    pub messages: Vec<Message>,
}

impl Notifier {
    /// `None` if the setting names no channel.
    #[inline]
    pub fn new(wanted: Class) -> Option<Self> {
        let messages = Vec::new();
        wanted
            .intersects(Class::KEYSPACE | Class::KEYEVENT)
            .then_some(Self { wanted, messages })
    }

    pub fn command<'a>(&mut self, run: &Run, ops: impl Iterator<Item = RawOp<'a>>) {
        let ops = ops.map(|op| op.decode().expect("it was just encoded"));
        run.events(ops, |class, name, db, key| self.add(class, name, db, key));
    }

    /// For expiries and evictions. `is_emptied` tells a hash that has gone with its last field.
    pub fn removals<'a>(
        &mut self,
        ops: impl Iterator<Item = RawOp<'a>>,
        is_emptied: impl Fn(u8, &[u8]) -> bool,
    ) {
        for op in ops.map(|op| op.decode().expect("it was just encoded")) {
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

    fn add(&mut self, class: Class, name: &str, db: u8, key: &[u8]) {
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
                    }));
            }
        }
    }
}
