//! The effects of an op are the Redis commands that make the same change.

mod builder;
mod json;
mod stream;

use self::builder::CommandBuilder;
pub use self::builder::EffectCommand;
use crate::record::{
    Change, End, Expiry, HashEdit, KeyEdit, ListEdit, Op, SetEdit, ShardEdit, StringEdit, ZsetEdit,
};

/// Returns the commands for `op`, which must be run in the op's database. Deadlines are absolute.
pub fn effects<'a>(op: &Op<'a>) -> Vec<EffectCommand<'a>> {
    let on_key = |name| CommandBuilder::new(name).bytes(op.key);
    let several =
        |commands: Vec<CommandBuilder<'a>>| commands.into_iter().map(|words| words.0).collect();
    let words = match &op.change {
        Change::Shard(ShardEdit::Flush) => CommandBuilder::new("FLUSHDB"),
        Change::Shard(ShardEdit::Swap { with }) => {
            CommandBuilder::new("SWAPDB").display(op.db).display(with)
        }
        Change::Key(KeyEdit::Delete) => on_key("DEL"),
        Change::Key(KeyEdit::SetDeadline(Some(at))) => on_key("PEXPIREAT").display(at),
        Change::Key(KeyEdit::SetDeadline(None)) => on_key("PERSIST"),
        Change::String(StringEdit::Set { value, expiry }) => {
            let set = on_key("SET").bytes(value);
            match expiry {
                Expiry::Never => set,
                Expiry::Keep => set.text("KEEPTTL"),
                Expiry::At(at) => set.text("PXAT").display(at),
            }
        }
        Change::String(StringEdit::SetVersioned { value, .. }) => on_key("SET").bytes(value),
        // SETRANGE of nothing would not create the key.
        Change::String(StringEdit::Write { bytes: [], .. }) => on_key("APPEND").text(""),
        Change::String(StringEdit::Write { offset, bytes }) => {
            on_key("SETRANGE").display(offset).bytes(bytes)
        }
        Change::List(edit) => list(op.key, edit),
        Change::Hash(edit) => hash(op.key, edit),
        Change::Set(SetEdit::Add(members)) => on_key("SADD").all(members),
        Change::Set(SetEdit::Remove(members)) => on_key("SREM").all(members),
        Change::Zset(ZsetEdit::Add(members)) => members
            .iter()
            .fold(on_key("ZADD"), |words, (score, member)| {
                words.score(*score).bytes(member)
            }),
        Change::Zset(ZsetEdit::Remove(members)) => on_key("ZREM").all(members),
        // No command sets the bits of a Bloom filter, and Redis has none of the other types.
        Change::Bloom(_)
        | Change::Shard(ShardEdit::Slots(_))
        | Change::Coordination(_)
        | Change::Semaphore(_)
        | Change::Consumer(_)
        | Change::Definition(_)
        | Change::ServerFlush(_)
        | Change::Tokens(_) => return Vec::new(),
        Change::Stream(edit) => return several(stream::effects(op.key, edit)),
        Change::Json(edit) => return several(json::effects(op.key, edit)),
    };
    vec![words.0]
}

fn list<'a>(key: &'a [u8], edit: &ListEdit<'a>) -> CommandBuilder<'a> {
    let on_key = |name| CommandBuilder::new(name).bytes(key);
    let by_end = |end: &End, head, tail| if *end == End::Head { head } else { tail };
    match edit {
        ListEdit::Push { end, items } => on_key(by_end(end, "LPUSH", "RPUSH")).all(items),
        ListEdit::Pop { end, count } => on_key(by_end(end, "LPOP", "RPOP")).display(count),
        ListEdit::Set { index, item } => on_key("LSET").display(index).bytes(item),
        ListEdit::Insert { side, pivot, item } => on_key("LINSERT")
            .text(by_end(side, "BEFORE", "AFTER"))
            .all(&[pivot, item]),
        ListEdit::Remove { from, count, item } => on_key("LREM")
            .display(format_args!("{}{count}", by_end(from, "", "-")))
            .bytes(item),
    }
}

fn hash<'a>(key: &'a [u8], edit: &HashEdit<'a>) -> CommandBuilder<'a> {
    let on_key = |name| CommandBuilder::new(name).bytes(key);
    match edit {
        HashEdit::Set(pairs) => on_key("HSET").pairs(pairs),
        HashEdit::Remove(fields) => on_key("HDEL").all(fields),
        HashEdit::SetDeadline { deadline, fields } => {
            let start = match deadline {
                Some(at) => on_key("HPEXPIREAT").display(at),
                None => on_key("HPERSIST"),
            };
            start.text("FIELDS").display(fields.len()).all(fields)
        }
    }
}
