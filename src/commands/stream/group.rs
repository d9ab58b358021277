//! `XGROUP` manages consumer groups. The other stream commands look up groups through this module.

use super::id;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{ConsumerTimes, GroupEdit, GroupPosition, StreamEdit, StreamId};
use crate::resp::excerpt;
use crate::store::stream::{ConsumerGroup, Stream};

const NO_KEY: CommandError = CommandError::fixed(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
);

pub fn find<'k>(
    tx: &mut Txn<'k>,
    key: &[u8],
    name: &[u8],
) -> Result<Option<(&'k Stream, &'k ConsumerGroup)>> {
    Ok(tx
        .stream(key)?
        .and_then(|stream| Some((stream, stream.group(name)?))))
}

pub fn require<'k>(
    tx: &mut Txn<'k>,
    key: &[u8],
    name: &[u8],
) -> Result<(&'k Stream, &'k ConsumerGroup)> {
    find(tx, key, name)?.ok_or_else(|| no_key_or_group(key, name, ""))
}

pub fn no_key_or_group(key: &[u8], name: &[u8], ending: &str) -> CommandError {
    let key = excerpt(key);
    let name = excerpt(name);
    CommandError::new(format!(
        "NOGROUP No such key '{key}' or consumer group '{name}'{ending}"
    ))
}

/// Returns a group of `stream`, or a `NOGROUP` error that names `key`.
pub fn within<'k>(stream: &'k Stream, key: &[u8], name: &[u8]) -> Result<&'k ConsumerGroup> {
    stream.group(name).ok_or_else(|| {
        let key = excerpt(key);
        let name = excerpt(name);
        CommandError::new(format!(
            "NOGROUP No such consumer group '{name}' for key name '{key}'"
        ))
    })
}

pub fn bad_syntax(container: &str, subcommand: &str) -> CommandError {
    CommandError::new(format!(
        "ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {container} HELP."
    ))
}

pub fn emit<'e>(tx: &mut Txn, key: &'e [u8], name: &'e [u8], edit: GroupEdit<'e>) {
    tx.emit(key, StreamEdit::Group { name, edit });
}

/// Returns the value of `ENTRIESREAD`, and whether `MKSTREAM` is present.
fn options(mut args: Args, subcommand: &str) -> Result<(Option<u64>, bool)> {
    let mut entries_read = None;
    let mut makes_stream = false;
    while !args.is_empty() {
        if subcommand == "CREATE" && args.keyword("MKSTREAM") {
            makes_stream = true;
        } else if args.len() > 1 && args.keyword("ENTRIESREAD") {
            entries_read = match args.i64()? {
                ..-1 => {
                    let text = "ERR value for ENTRIESREAD must be positive or -1";
                    return Err(CommandError::fixed(text));
                }
                count => u64::try_from(count).ok(),
            };
        } else {
            return Err(bad_syntax("XGROUP", subcommand));
        }
    }
    Ok((entries_read, makes_stream))
}

fn position(
    stream: &Stream,
    word: &[u8],
    parse: fn(&[u8]) -> Result<StreamId>,
    entries_read: Option<u64>,
) -> Result<GroupPosition> {
    Ok(GroupPosition {
        last_id: if word == b"$" {
            stream.last_id()
        } else {
            parse(word)?
        },
        entries_read: entries_read.map(|count| count.min(stream.entries_added())),
    })
}

pub fn create(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let word = args.bytes()?;
    let (entries_read, makes_stream) = options(args, "CREATE")?;
    let stream = match tx.stream(key)? {
        Some(stream) => stream,
        None if makes_stream => {
            let empty = StreamEdit::SetCounters {
                last_id: id::MIN,
                entries_added: 0,
                max_deleted_id: id::MIN,
            };
            tx.emit(key, empty);
            &Stream::default()
        }
        None => return Err(NO_KEY),
    };
    let position = position(stream, word, id::parse, entries_read)?;
    if stream.group(name).is_some() {
        return Err(CommandError::fixed(
            "BUSYGROUP Consumer Group name already exists",
        ));
    }
    emit(tx, key, name, GroupEdit::Create(position));
    tx.reply.ok();
    Ok(())
}

pub fn setid(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let word = args.bytes()?;
    let (entries_read, _) = options(args, "SETID")?;
    let stream = tx.stream(key)?.ok_or(NO_KEY)?;
    let group = within(stream, key, name)?;
    let position = position(stream, word, id::parse_or_extreme, entries_read)?;
    if position != group.position() {
        emit(tx, key, name, GroupEdit::SetPosition(position));
    }
    tx.reply.ok();
    Ok(())
}

pub fn destroy(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let exists = tx.stream(key)?.ok_or(NO_KEY)?.group(name).is_some();
    if exists {
        emit(tx, key, name, GroupEdit::Destroy);
    }
    tx.reply.flag(exists);
    Ok(())
}

pub fn create_consumer(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let consumer = args.bytes()?;
    let group = within(tx.stream(key)?.ok_or(NO_KEY)?, key, name)?;
    check_consumer_name(group, consumer)?;
    let is_new = group.consumer(consumer).is_none();
    if is_new {
        let edit = GroupEdit::Serve {
            consumer,
            times: ConsumerTimes {
                seen: tx.now,
                active: None,
            },
            position: None,
            deliveries: Vec::new(),
        };
        emit(tx, key, name, edit);
    }
    tx.reply.flag(is_new);
    Ok(())
}

pub fn delete_consumer(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let consumer = args.bytes()?;
    let found = within(tx.stream(key)?.ok_or(NO_KEY)?, key, name)?.consumer(consumer);
    if found.is_some() {
        emit(tx, key, name, GroupEdit::RemoveConsumer(consumer));
    }
    tx.reply.count(found.map_or(0, |found| found.pending_len()));
    Ok(())
}

/// Refuses to create a consumer with a very long name. Each change to a pending entry finds its
/// owner by name, so the length multiplies the work of a read, a claim and an acknowledgement.
pub fn check_consumer_name(group: &ConsumerGroup, name: &[u8]) -> Result {
    const NAME_BYTES_MAX: usize = 4096;
    if name.len() > NAME_BYTES_MAX && group.consumer(name).is_none() {
        return Err(CommandError::new(format!(
            "ERR a consumer's name can have at most {NAME_BYTES_MAX} bytes"
        )));
    }
    Ok(())
}
