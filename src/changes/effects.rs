//! The Redis commands that make the same change as an op.

use std::borrow::Cow;

use crate::record::{
    Change, End, Expiry, HashEdit, KeyEdit, ListEdit, Op, SetEdit, ShardEdit, StreamEdit, StreamId,
    StringEdit, ZsetEdit,
};
use crate::resp::format_f64;

/// A name and its arguments.
pub type Command<'a> = Vec<Cow<'a, [u8]>>;

/// Redis can create an empty stream only along with a consumer group.
const PASSING_GROUP: &str = "ruvio:creating";

/// To be run in the op's database. Deadlines are absolute.
pub fn effects<'a>(op: &Op<'a>) -> Vec<Command<'a>> {
    let on_key = |name| Words::new(name).bytes(op.key);
    let words = match &op.change {
        Change::Shard(ShardEdit::Flush) => Words::new("FLUSHDB"),
        Change::Shard(ShardEdit::Swap { with }) => Words::new("SWAPDB").shown(op.db).shown(with),
        Change::Key(KeyEdit::Delete) => on_key("DEL"),
        Change::Key(KeyEdit::SetDeadline(Some(at))) => on_key("PEXPIREAT").shown(at),
        Change::Key(KeyEdit::SetDeadline(None)) => on_key("PERSIST"),
        Change::String(StringEdit::Set { value, expiry }) => {
            let set = on_key("SET").bytes(value);
            match expiry {
                Expiry::Never => set,
                Expiry::Keep => set.text("KEEPTTL"),
                Expiry::At(at) => set.text("PXAT").shown(at),
            }
        }
        // SETRANGE of nothing would not create the key.
        Change::String(StringEdit::Write { bytes: [], .. }) => on_key("APPEND").text(""),
        Change::String(StringEdit::Write { offset, bytes }) => {
            on_key("SETRANGE").shown(offset).bytes(bytes)
        }
        Change::List(edit) => list(op.key, edit),
        Change::Hash(edit) => hash(op.key, edit),
        Change::Set(SetEdit::Add(members)) => on_key("SADD").all(members),
        Change::Set(SetEdit::Remove(members)) => on_key("SREM").all(members),
        Change::Zset(ZsetEdit::Add(members)) => (members.iter())
            .fold(on_key("ZADD"), |words, (score, member)| {
                words.score(*score).bytes(member)
            }),
        Change::Zset(ZsetEdit::Remove(members)) => on_key("ZREM").all(members),
        Change::Consumer(_) => return Vec::new(),
        Change::Stream(edit) => {
            let commands = stream(op.key, edit).into_iter();
            return commands.map(|words| words.0).collect();
        }
    };
    vec![words.0]
}

fn list<'a>(key: &'a [u8], edit: &ListEdit<'a>) -> Words<'a> {
    let on_key = |name| Words::new(name).bytes(key);
    let by_end = |end: &End, head, tail| if *end == End::Head { head } else { tail };
    match edit {
        ListEdit::Push { end, items } => on_key(by_end(end, "LPUSH", "RPUSH")).all(items),
        ListEdit::Pop { end, count } => on_key(by_end(end, "LPOP", "RPOP")).shown(count),
        ListEdit::Set { index, item } => on_key("LSET").shown(index).bytes(item),
        ListEdit::Insert { side, pivot, item } => on_key("LINSERT")
            .text(by_end(side, "BEFORE", "AFTER"))
            .all(&[pivot, item]),
        ListEdit::Remove { from, count, item } => on_key("LREM")
            .shown(format_args!("{}{count}", by_end(from, "", "-")))
            .bytes(item),
    }
}

fn hash<'a>(key: &'a [u8], edit: &HashEdit<'a>) -> Words<'a> {
    let on_key = |name| Words::new(name).bytes(key);
    match edit {
        HashEdit::Set(pairs) => on_key("HSET").pairs(pairs),
        HashEdit::Remove(fields) => on_key("HDEL").all(fields),
        HashEdit::SetDeadline { deadline, fields } => {
            let start = match deadline {
                Some(at) => on_key("HPEXPIREAT").shown(at),
                None => on_key("HPERSIST"),
            };
            start.text("FIELDS").shown(fields.len()).all(fields)
        }
    }
}

fn stream<'a>(key: &'a [u8], edit: &StreamEdit<'a>) -> Vec<Words<'a>> {
    let on_key = |name| Words::new(name).bytes(key);
    let group = |action| {
        let start = Words::new("XGROUP").text(action);
        start.bytes(key).text(PASSING_GROUP)
    };
    match edit {
        StreamEdit::Add(entries) => (entries.iter())
            .map(|(id, pairs)| on_key("XADD").id(*id).pairs(pairs))
            .collect(),
        StreamEdit::Trim { through } => vec![match successor(*through) {
            Some(first_kept) => on_key("XTRIM").text("MINID").id(first_kept),
            None => on_key("XTRIM").text("MAXLEN").text("0"),
        }],
        StreamEdit::Remove(ids) => vec![ids.iter().copied().fold(on_key("XDEL"), Words::id)],
        StreamEdit::SetCounters {
            last_id,
            entries_added,
            max_deleted_id,
        } => vec![
            group("CREATE").text("0").text("MKSTREAM"),
            group("DESTROY"),
            (on_key("XSETID").id(*last_id))
                .text("ENTRIESADDED")
                .shown(entries_added)
                .text("MAXDELETEDID")
                .id(*max_deleted_id),
        ],
    }
}

fn successor(StreamId { ms, seq }: StreamId) -> Option<StreamId> {
    let (seq, carry) = seq.overflowing_add(1);
    let ms = ms.checked_add(carry.into())?;
    Some(StreamId { ms, seq })
}

struct Words<'a>(Command<'a>);

impl<'a> Words<'a> {
    fn new(name: &'static str) -> Self {
        Self(Vec::with_capacity(5)).text(name)
    }

    fn bytes(mut self, word: &'a [u8]) -> Self {
        self.0.push(word.into());
        self
    }

    fn text(self, word: &'static str) -> Self {
        self.bytes(word.as_bytes())
    }

    fn shown(mut self, word: impl ToString) -> Self {
        self.0.push(word.to_string().into_bytes().into());
        self
    }

    fn score(mut self, score: f64) -> Self {
        self.0.push(format_f64(score, &mut [0; 48]).to_vec().into());
        self
    }

    fn id(self, StreamId { ms, seq }: StreamId) -> Self {
        self.shown(format_args!("{ms}-{seq}"))
    }

    fn all(self, words: &[&'a [u8]]) -> Self {
        words.iter().copied().fold(self, Self::bytes)
    }

    fn pairs(self, pairs: &[(&'a [u8], &'a [u8])]) -> Self {
        (pairs.iter()).fold(self, |words, (name, value)| words.bytes(name).bytes(value))
    }
}
