//! The events that Redis raises for a write, worked out from the ops. Where it names an event after
//! the command, and not after the change, the command's name decides.

use super::command::Command;
use super::flags::Flags;
use crate::config::EventClasses as Class;
use crate::record::{
    Change, End, Expiry, GroupEdit, HashEdit, KeyEdit, ListEdit, Op, SetEdit, StreamEdit,
    StringEdit, ZsetEdit,
};
use crate::resp::Request;
use crate::store::{Keyspace, Value};

type Event = (Class, &'static str);

const DELETED: Event = (Class::GENERIC, "del");
const TIMED: Event = (Class::GENERIC, "expire");

/// A command whose handler has run, and whose ops have not been applied yet.
pub struct ExecutedCommand<'r> {
    pub keyspace: &'r Keyspace,
    pub now: u64,
    pub db: u8,
    pub command: &'r Command,
    pub request: Request<'r>,
}

impl ExecutedCommand<'_> {
    /// Gives each event's class and name, and its database and key.
    pub fn events<'a>(
        &self,
        ops: impl Iterator<Item = Op<'a>>,
        mut raise: impl FnMut(Class, &str, u8, &[u8]),
    ) {
        if self.command.flags.contains(Flags::READONLY) {
            let keys = self.command.keys.of(self.request);
            let missing = keys.filter(|key| self.value(self.db, key).is_none());
            return missing.for_each(|key| raise(Class::KEY_MISS, "keymiss", self.db, key));
        }
        let (mut ops, mut last, mut all) = (ops.peekable(), None, Vec::new());
        let mut created = foldhash::HashSet::default();
        let is_transfer = matches!(
            self.command.name,
            "rename" | "renamenx" | "move" | "copy" | "restore"
        );
        while let Some(op) = ops.next() {
            let place = (op.db, op.key);
            let is_delete = op.change == KeyEdit::Delete.into();
            let is_replaced = ops.peek().is_some_and(|next| (next.db, next.key) == place);
            let events = match op.change {
                Change::Shard(_) | Change::Consumer(_) => continue,
                _ if is_delete && is_replaced => continue,
                _ if is_delete => self.of_deletion(&op),
                _ => self.of_edit(&op),
            };
            if !is_delete
                && (is_transfer || self.value(op.db, op.key).is_none())
                && created.insert(place)
            {
                all.push(((Class::NEW, "new"), place));
            }
            // One event stands for all the ops that build a value.
            if last.replace((place, events)) != Some((place, events)) || self.command.name == "mset"
            {
                all.extend(events.into_iter().flatten().map(|event| (event, place)));
            }
        }
        // Redis puts a value in its new place before it tells of the old one.
        all.sort_by_key(|((_, name), _)| match *name {
            "new" if is_transfer => 0,
            "lpop" | "rpop" | "del" if self.command.name != "smove" => 2,
            _ => 1,
        });
        all.into_iter()
            .for_each(|((class, name), (db, key))| raise(class, name, db, key));
    }

    fn value(&self, db: u8, key: &[u8]) -> Option<Value<'_>> {
        let entry = self.keyspace.database(db).get(key);
        Some(entry.filter(|entry| !entry.is_expired(self.now))?.value())
    }

    fn word_is(&self, position: usize, word: &str) -> bool {
        (self.request.get(position))
            .is_some_and(|given| given.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// The event of a command that takes elements away, which may take the key with them.
    fn of_removal(&self) -> Option<Event> {
        let name = self.command.name;
        let side_at =
            || self.command.keys.of(self.request).count() + 2 + usize::from(name.starts_with('b'));
        let list = |is_left| (Class::LIST, if is_left { "lpop" } else { "rpop" });
        let zset = |is_min| (Class::ZSET, if is_min { "zpopmin" } else { "zpopmax" });
        Some(match name {
            "lpop" | "blpop" => list(true),
            "rpop" | "brpop" | "rpoplpush" | "brpoplpush" => list(false),
            "lmove" | "blmove" => list(self.word_is(3, "LEFT")),
            "lmpop" | "blmpop" => list(self.word_is(side_at(), "LEFT")),
            "ltrim" | "lrem" => (Class::LIST, name),
            "hdel" | "hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" => (Class::HASH, "hdel"),
            "srem" | "smove" => (Class::SET, "srem"),
            "lpushcap" | "rpushcap" => (Class::LIST, "ltrim"),
            "zpopbyscore" | "zmovedue" => (Class::ZSET, "zremrangebyscore"),
            "release" => (Class::MODULE, name),
            "spop" => (Class::SET, name),
            "zpopmin" | "bzpopmin" => zset(true),
            "zpopmax" | "bzpopmax" => zset(false),
            "zmpop" | "bzmpop" => zset(self.word_is(side_at(), "MIN")),
            _ if name.starts_with("zrem") => (Class::ZSET, name),
            "json.del" | "json.forget" => (Class::MODULE, "json.del"),
            _ => return None,
        })
    }

    fn of_deletion(&self, op: &Op) -> [Option<Event>; 2] {
        match self.command.name {
            "rename" | "renamenx" if self.request.get(1) == Some(op.key) => {
                [Some((Class::GENERIC, "rename_from")), None]
            }
            "rename" | "renamenx" => [None; 2],
            "move" => [Some((Class::GENERIC, "move_from")), None],
            _ => [self.of_removal(), Some(DELETED)],
        }
    }

    fn of_edit(&self, op: &Op) -> [Option<Event>; 2] {
        let (class, by_change) = match &op.change {
            Change::Key(KeyEdit::SetDeadline(None)) => (Class::GENERIC, "persist"),
            Change::Key(_) => TIMED,
            Change::String(_) => (Class::STRING, "set"),
            Change::List(ListEdit::Push { end: End::Head, .. }) => (Class::LIST, "lpush"),
            Change::List(ListEdit::Push { .. }) => (Class::LIST, "rpush"),
            Change::List(ListEdit::Set { .. } | ListEdit::Insert { .. }) => {
                (Class::LIST, self.command.name)
            }
            Change::Hash(HashEdit::Set(_)) => (Class::HASH, "hset"),
            Change::Hash(HashEdit::SetDeadline { deadline: None, .. }) => (Class::HASH, "hpersist"),
            Change::Hash(HashEdit::SetDeadline { .. }) => (Class::HASH, "hexpire"),
            Change::Set(SetEdit::Add(_)) => (Class::SET, "sadd"),
            Change::Zset(ZsetEdit::Add(_)) => (Class::ZSET, "zadd"),
            Change::Stream(StreamEdit::Add(_)) => (Class::STREAM, "xadd"),
            Change::Stream(StreamEdit::Trim { .. }) => (Class::STREAM, "xtrim"),
            Change::Stream(StreamEdit::Remove(_)) => (Class::STREAM, "xdel"),
            Change::Stream(_) => (Class::STREAM, self.of_group_edit(op)),
            Change::Json(_) | Change::Bloom(_) | Change::Coordination(_) | Change::Semaphore(_) => {
                (Class::MODULE, self.command.name)
            }
            _ => return [self.of_removal(), None],
        };
        let event = match self.command.name {
            "rename" | "renamenx" => (Class::GENERIC, "rename_to"),
            "move" => (Class::GENERIC, "move_to"),
            "copy" => (Class::GENERIC, "copy_to"),
            "restore" => (Class::GENERIC, "restore"),
            "incr" | "decr" | "incrby" | "decrby" | "take" | "transfer" => (class, "incrby"),
            "bitfield" => (class, "setbit"),
            "pfmerge" => (class, "pfadd"),
            "sort" => (class, "sortstore"),
            "zincrby" => (class, "zincr"),
            "zadd"
                if (2..self.request.len().saturating_sub(2))
                    .take(6)
                    .any(|at| self.is_option(at, "INCR")) =>
            {
                (class, "zincr")
            }
            "georadius" | "georadiusbymember" => (class, "georadiusstore"),
            "json.forget" => (class, "json.del"),
            name @ ("append" | "setrange" | "setbit" | "incrbyfloat" | "pfadd" | "hincrby"
            | "hincrbyfloat" | "xsetid") => (class, name),
            name if name.ends_with("store") => (class, name),
            _ => (class, by_change),
        };
        let is_timed = matches!(
            op.change,
            Change::String(StringEdit::Set {
                expiry: Expiry::At(_),
                ..
            })
        );
        [
            Some(event).filter(|(_, name)| !name.is_empty()),
            (is_timed && event.1 == "set").then_some(TIMED),
        ]
    }

    /// Options come before the first score.
    fn is_option(&self, position: usize, word: &str) -> bool {
        let is_word = |given: &[u8]| crate::resp::parse_f64(given).is_none();
        self.word_is(position, word) && self.request.slice(2..position).words().all(is_word)
    }

    /// Empty if there is no event, as for a delivery.
    fn of_group_edit(&self, op: &Op) -> &'static str {
        if let Change::Stream(StreamEdit::Group {
            name,
            edit: GroupEdit::Serve { consumer, .. },
        }) = op.change
            && let Some(Value::Stream(stream)) = self.value(op.db, op.key)
            && stream
                .group(name)
                .is_some_and(|group| group.consumer(consumer).is_none())
        {
            return "xgroup-createconsumer";
        }
        match self.command.name {
            "xgroup|create" => "xgroup-create",
            "xgroup|setid" => "xgroup-setid",
            "xgroup|destroy" => "xgroup-destroy",
            "xgroup|delconsumer" => "xgroup-delconsumer",
            _ => "",
        }
    }
}
