//! The keyspace events of a command are worked out from its ops, and from the `EventRules` in its
//! declaration.

use super::command::Command;
use super::event_rules::{EventOrder, KeyspaceEvent};
use super::flags::Flags;
use crate::config::EventClasses;
use crate::record::{
    Change, End, Expiry, GroupEdit, HashEdit, KeyEdit, ListEdit, Op, SetEdit, StreamEdit,
    StringEdit, ZsetEdit,
};
use crate::resp::Request;
use crate::store::{Keyspace, Value};

const NEW: KeyspaceEvent = KeyspaceEvent::new(EventClasses::NEW, "new");
const KEY_MISS: KeyspaceEvent = KeyspaceEvent::new(EventClasses::KEY_MISS, "keymiss");
const DEL: KeyspaceEvent = KeyspaceEvent::generic("del");
const EXPIRE: KeyspaceEvent = KeyspaceEvent::generic("expire");

/// The events of one op, in order. A `new` that may come before them is not included.
type OpEvents = [Option<KeyspaceEvent>; 2];

/// A command whose handler has run, and whose ops have not been applied yet.
pub struct ExecutedCommand<'r> {
    pub keyspace: &'r Keyspace,
    pub now: u64,
    pub db: u8,
    pub command: &'r Command,
    pub request: Request<'r>,
}

impl ExecutedCommand<'_> {
    /// Calls `raise` with each of the command's events, and with the event's database and key.
    pub fn events<'a>(
        &self,
        ops: impl Iterator<Item = Op<'a>>,
        mut raise: impl FnMut(KeyspaceEvent, u8, &[u8]),
    ) {
        if self.command.flags.contains(Flags::READONLY) {
            for key in self.command.keys.of(self.request) {
                if self.value(self.db, key).is_none() {
                    raise(KEY_MISS, self.db, key);
                }
            }
        } else {
            for (event, (db, key)) in self.write_events(ops) {
                raise(event, db, key);
            }
        }
    }

    /// Returns the events of a write in order, each with its database and key.
    fn write_events<'a>(
        &self,
        ops: impl Iterator<Item = Op<'a>>,
    ) -> Vec<(KeyspaceEvent, (u8, &'a [u8]))> {
        let rules = &self.command.events;
        let mut events = Vec::new();
        let mut deferred = Vec::new();
        let mut created = foldhash::HashSet::default();
        let mut previous = None;
        let mut ops = ops.peekable();
        while let Some(op) = ops.next() {
            let place = (op.db, op.key);
            let is_delete = op.change == KeyEdit::Delete.into();
            let is_replaced =
                is_delete && ops.peek().is_some_and(|next| (next.db, next.key) == place);
            if is_replaced {
                continue;
            }
            let Some(op_events) = self.op_events(&op) else {
                continue;
            };

            let is_new = !is_delete && (rules.recreates_key || self.value(op.db, op.key).is_none());
            if is_new && created.insert(place) {
                let position = if rules.recreates_key { 0 } else { events.len() };
                events.insert(position, (NEW, place));
            }

            // One event stands for all the ops that build a value.
            let is_repeat = previous.replace((place, op_events)) == Some((place, op_events));
            if is_repeat && !rules.is_per_op {
                continue;
            }
            for event in op_events.into_iter().flatten() {
                if self.is_deferred(event) {
                    deferred.push((event, place));
                } else {
                    events.push((event, place));
                }
            }
        }
        events.append(&mut deferred);
        events
    }

    /// Whether the command raises this event after all its others.
    fn is_deferred(&self, event: KeyspaceEvent) -> bool {
        match self.command.events.order {
            EventOrder::AsOps => false,
            EventOrder::DeletionLast => event == DEL,
            EventOrder::RemovalLast => event == DEL || Some(event) == self.removal_event(),
        }
    }

    /// Returns the events of an op, or `None` if the op is not about a key.
    fn op_events(&self, op: &Op) -> Option<OpEvents> {
        let own_event = match &op.change {
            Change::Shard(_)
            | Change::Consumer(_)
            | Change::ServerFlush(_)
            | Change::Tokens(_)
            | Change::Definition(_) => {
                return None;
            }
            Change::Key(KeyEdit::Delete) => return Some(self.deletion_events(op.key)),
            Change::List(ListEdit::Pop { .. } | ListEdit::Remove { .. })
            | Change::Hash(HashEdit::Remove(_))
            | Change::Set(SetEdit::Remove(_))
            | Change::Zset(ZsetEdit::Remove(_)) => return Some([self.removal_event(), None]),

            Change::Key(KeyEdit::SetDeadline(None)) => Some(KeyspaceEvent::generic("persist")),
            Change::Key(KeyEdit::SetDeadline(Some(_))) => Some(EXPIRE),
            Change::String(_) => Some(KeyspaceEvent::string("set")),
            Change::List(ListEdit::Push { end: End::Head, .. }) => {
                Some(KeyspaceEvent::list("lpush"))
            }
            Change::List(ListEdit::Push { end: End::Tail, .. }) => {
                Some(KeyspaceEvent::list("rpush"))
            }
            Change::List(ListEdit::Set { .. }) => Some(KeyspaceEvent::list("lset")),
            Change::List(ListEdit::Insert { .. }) => Some(KeyspaceEvent::list("linsert")),
            Change::Hash(HashEdit::Set(_)) => Some(KeyspaceEvent::hash("hset")),
            Change::Hash(HashEdit::SetDeadline { deadline, .. }) => match deadline {
                Some(_) => Some(KeyspaceEvent::hash("hexpire")),
                None => Some(KeyspaceEvent::hash("hpersist")),
            },
            Change::Set(SetEdit::Add(_)) => Some(KeyspaceEvent::set("sadd")),
            Change::Zset(ZsetEdit::Add(_)) => Some(KeyspaceEvent::zset("zadd")),
            Change::Stream(StreamEdit::Add(_)) => Some(KeyspaceEvent::stream("xadd")),
            Change::Stream(StreamEdit::Trim { .. }) => Some(KeyspaceEvent::stream("xtrim")),
            Change::Stream(StreamEdit::Remove(_)) => Some(KeyspaceEvent::stream("xdel")),
            Change::Stream(StreamEdit::Group { name, edit }) => self
                .creates_consumer(op, name, edit)
                .then_some(KeyspaceEvent::stream("xgroup-createconsumer")),
            Change::Stream(StreamEdit::SetCounters { .. } | StreamEdit::Delay(_)) => None,
            // As with the modules of Redis, these events have the name of their command.
            Change::Json(_) | Change::Bloom(_) | Change::Coordination(_) | Change::Semaphore(_) => {
                Some(KeyspaceEvent::module(self.command.name))
            }
        };
        if let Some(declared) = self.command.events.edit {
            return Some([Some(declared.of(self.request)), None]);
        }
        let also_sets_deadline = matches!(
            op.change,
            Change::String(StringEdit::Set {
                expiry: Expiry::At(_),
                ..
            })
        );
        Some([own_event, also_sets_deadline.then_some(EXPIRE)])
    }

    fn deletion_events(&self, key: &[u8]) -> OpEvents {
        match self.command.events.source {
            Some(event) if self.request.get(1) == Some(key) => [Some(event), None],
            // The moved value overwrites this key, and the target's event announces that.
            Some(_) => [None, None],
            None => [self.removal_event(), Some(DEL)],
        }
    }

    fn removal_event(&self) -> Option<KeyspaceEvent> {
        Some(self.command.events.removal?.of(self.request))
    }

    /// Whether an edit serves a consumer that its group does not have yet.
    fn creates_consumer(&self, op: &Op, group_name: &[u8], edit: &GroupEdit) -> bool {
        if let GroupEdit::Serve { consumer, .. } = edit
            && let Some(Value::Stream(stream)) = self.value(op.db, op.key)
            && let Some(group) = stream.group(group_name)
        {
            group.consumer(consumer).is_none()
        } else {
            false
        }
    }

    /// Returns the value that a key had before the command.
    fn value(&self, db: u8, key: &[u8]) -> Option<Value<'_>> {
        let entry = self.keyspace.database(db).get(key);
        Some(entry.filter(|entry| !entry.is_expired(self.now))?.value())
    }
}
