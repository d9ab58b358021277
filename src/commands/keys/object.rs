//! `OBJECT` and `MEMORY` report how a key is stored and used, as opposed to what it holds.

use crate::commands::{Args, Command, CommandError, Keys, Result, Txn};
use crate::resp::parse_i64;
use crate::store::{Entry, Value};

/// The longest string that Redis stores in its `embstr` encoding.
const EMBSTR_BYTES_MAX: usize = 44;

pub static OBJECT: &[Command] = &[
    Command::read("object|encoding", 3, Keys::SECOND, encoding)
        .about("Names the layout in Redis that is nearest to the value's."),
    Command::read("object|idletime", 3, Keys::SECOND, idletime)
        .about("Returns the seconds since a key was last used."),
    Command::read("object|freq", 3, Keys::SECOND, freq)
        .about("Returns a key's logarithmic count of uses, under allkeys-lfu."),
    Command::read("object|refcount", 3, Keys::SECOND, |tx, mut args| {
        figure(tx, args.bytes()?, |_| Ok(1))
    })
    .about("Returns 1, since no value is shared."),
    Command::help("object|help", 2),
];

pub static MEMORY: &[Command] = &[
    Command::read("memory|usage", -3, Keys::SECOND, usage)
        .about("Returns the bytes that a key is charged against the memory budget."),
    Command::help("memory|help", 2),
];

/// Replies with the number that `of` computes for the key, or with nil if the key is missing.
fn figure(tx: &mut Txn, key: &[u8], of: impl FnOnce(&Entry) -> Result<usize>) -> Result {
    match tx.peek(key) {
        Some(entry) => tx.reply.count(of(entry)?),
        None => tx.reply.null(),
    }
    Ok(())
}

fn encoding(tx: &mut Txn, mut args: Args) -> Result {
    let name = tx.peek(args.bytes()?).map(|entry| match entry.value() {
        Value::String(text) if parse_i64(text).is_some() => "int",
        Value::String(text) if text.len() <= EMBSTR_BYTES_MAX => "embstr",
        Value::String(_)
        | Value::Json(_)
        | Value::Bloom(_)
        | Value::Coordination(_)
        | Value::Semaphore(_) => "raw",
        Value::Stream(_) => "stream",
        _ if entry.is_packed() => "listpack",
        Value::List(_) => "quicklist",
        Value::Hash(_) | Value::Set(_) => "hashtable",
        Value::Zset(_) => "skiplist",
    });
    tx.reply.bulk_or_null(name);
    Ok(())
}

fn untracked(reason: &str) -> CommandError {
    CommandError::new(format!(
        "ERR An LFU maxmemory policy is {reason} not tracked. Please note that when switching \
         between policies at runtime LRU and LFU data will take some time to adjust."
    ))
}

fn idletime(tx: &mut Txn, mut args: Args) -> Result {
    let usage = &tx.keyspace.usage;
    figure(tx, args.bytes()?, |entry| {
        if usage.counts_uses() {
            Err(untracked("selected, idle time"))
        } else {
            Ok(usage.idle_seconds(entry) as usize)
        }
    })
}

fn freq(tx: &mut Txn, mut args: Args) -> Result {
    let usage = &tx.keyspace.usage;
    figure(tx, args.bytes()?, |entry| {
        if usage.counts_uses() {
            Ok(usage.frequency(entry).into())
        } else {
            Err(untracked("not selected, access frequency"))
        }
    })
}

/// The reply covers all elements, whatever number of samples is asked for.
fn usage(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    while args.keyword("SAMPLES") {
        usize::try_from(args.i64()?).map_err(|_| CommandError::SYNTAX)?;
    }
    args.finish()?;
    figure(tx, key, |entry| {
        Ok(entry.memory_bytes() + size_of::<Entry>())
    })
}
