//! `XREAD` and `XREADGROUP` return the entries that follow a position in each of several streams.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::group_update::GroupUpdate;
use super::read::{write_item, write_items};
use super::{group, id};
use crate::commands::args::zero_is_all;
use crate::commands::block::{Awaited, Timeout};
use crate::commands::keys::check_repeats;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{Delivery, StreamId};
use crate::resp::{OwnedRequest, Reply};
use crate::store::stream::{Stream, StreamItem};

struct ReadOptions<'a> {
    count: usize,
    timeout: Option<Timeout>,
    /// The names of the group and of the consumer.
    group: Option<(&'a [u8], &'a [u8])>,
    wants_acks: bool,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> ReadOptions<'a> {
    fn parse(mut args: Args<'a>, is_for_group: bool, now: u64) -> Result<Self> {
        let mut count = 0;
        let mut timeout = None;
        let mut group = None;
        let mut wants_acks = true;
        let only_for_group = |option| {
            if is_for_group {
                return Ok(());
            }
            Err(CommandError::new(format!(
                "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )))
        };
        while !(args.len() > 1 && args.keyword("STREAMS")) {
            if args.keyword("COUNT") {
                count = usize::try_from(args.i64()?).unwrap_or(0);
            } else if args.keyword("BLOCK") {
                timeout = Some(Timeout::parse_ms(args.bytes()?, now)?);
            } else if args.keyword("GROUP") {
                group = Some((args.bytes()?, args.bytes()?));
                only_for_group("GROUP")?;
            } else if args.keyword("NOACK") {
                wants_acks = false;
                only_for_group("NOACK")?;
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        if !args.len().is_multiple_of(2) {
            let (name, ids) = if is_for_group {
                ("xreadgroup", "an ID or '>'")
            } else {
                ("xread", "an ID, '+', or '$'")
            };
            return Err(CommandError::new(format!(
                "ERR Unbalanced '{name}' list of streams: for each stream key {ids} must be specified."
            )));
        }
        let keys = args.split_off(args.len() / 2).ok_or(CommandError::SYNTAX)?;
        Ok(Self {
            count: zero_is_all(count),
            timeout,
            group,
            wants_acks,
            keys,
            ids: args,
        })
    }
}

/// A reply with a part for each stream that has entries. The header is inserted last, once the
/// number of parts is known.
struct StreamsReply {
    /// Where the reply begins in the client's buffer.
    start: usize,
    len: usize,
}

impl StreamsReply {
    fn new(tx: &Txn) -> Self {
        let start = tx.reply.len();
        Self { start, len: 0 }
    }

    fn add(&mut self, tx: &mut Txn, key: &[u8], write_entries: impl FnOnce(&mut Reply)) -> Result {
        self.len += 1;
        if !tx.reply.is_resp3() {
            tx.reply.array(2);
        }
        tx.reply.bulk(key);
        write_entries(tx.reply);
        if tx.reply.overflowed() {
            return Err(CommandError::reply_too_large(tx.reply));
        }
        Ok(())
    }

    fn write(&self, reply: &mut Reply) {
        reply.insert_header(self.start, |reply| match self.len {
            0 => reply.null_array(),
            len if reply.is_resp3() => reply.map(len),
            len => reply.array(len),
        });
    }
}

/// Returns up to `count` entries after `id`, or `None` if there are no such entries.
fn entries_after(
    stream: &Stream,
    id: StreamId,
    count: usize,
) -> Option<impl Iterator<Item = StreamItem<'_>> + Clone> {
    let first = id::after(id).filter(|_| stream.has_entry_after(id))?;
    Some(stream.range(first, id::MAX).take(count))
}

pub fn xread(tx: &mut Txn, args: Args) -> Result {
    let options = ReadOptions::parse(args.clone(), false, tx.now)?;
    let mut streams_reply = StreamsReply::new(tx);
    let mut positions = Vec::new();
    for (key, word) in options.keys.clone().zip(options.ids) {
        let stream = tx.stream(key)?;
        let position = match word {
            b"$" => stream.map_or(id::MIN, Stream::last_id),
            b"+" => stream
                .and_then(Stream::last)
                .and_then(|last| id::before(last.id))
                .unwrap_or(id::MIN),
            b">" => {
                return Err(CommandError::fixed(
                    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
                ));
            }
            _ => id::parse(word)?,
        };
        if let Some(items) =
            stream.and_then(|stream| entries_after(stream, position, options.count))
        {
            streams_reply.add(tx, key, |reply| write_items(items, reply))?;
        }
        positions.push(position);
    }
    streams_reply.write(tx.reply);
    if streams_reply.len == 0
        && let Some(timeout) = options.timeout
    {
        let request = Some(with_resolved_ids(args, &positions));
        tx.wait_for(Awaited::Type("stream"), options.keys, timeout, request);
    }
    Ok(())
}

/// Returns the request with each `$` replaced by the id that it stands for now. A `$` would move
/// with the stream while the command waits.
fn with_resolved_ids(args: Args, positions: &[StreamId]) -> OwnedRequest {
    let mut words = Vec::from_iter(args.request().words().map(Cow::Borrowed));
    for (word, id) in words.iter_mut().rev().zip(positions.iter().rev()) {
        if **word == *b"$" {
            *word = format!("{}-{}", id.ms, id.seq).into_bytes().into();
        }
    }
    words.into_iter().collect()
}

pub fn xreadgroup(tx: &mut Txn, args: Args) -> Result {
    let options = ReadOptions::parse(args, true, tx.now)?;
    let missing = CommandError::fixed("ERR Missing GROUP option for XREADGROUP");
    let (name, consumer) = options.group.ok_or(missing)?;
    check_repeats(tx, &options.keys)?;
    let mut streams_reply = StreamsReply::new(tx);
    let mut updates = BTreeMap::new();
    for (key, word) in options.keys.clone().zip(options.ids) {
        let (stream, group) = group::find(tx, key, name)?
            .ok_or_else(|| group::no_key_or_group(key, name, " in XREADGROUP with GROUP option"))?;
        group::check_consumer_name(group, consumer)?;
        let update = updates
            .entry(key)
            .or_insert(GroupUpdate::new(stream, group, consumer));
        if let Some(after) = history_start(word)? {
            let ids = update.redeliver(after, options.count, tx.now);
            streams_reply.add(tx, key, |reply| write_history(stream, &ids, reply))?;
        } else if let items @ [_, ..] = &update.take_new(options.count, tx.now)[..] {
            streams_reply.add(tx, key, |reply| write_items(items.iter().copied(), reply))?;
            for &StreamItem { id, .. } in items.iter().filter(|_| options.wants_acks) {
                let time = tx.now;
                let count = 1;
                update.assign(Delivery { id, time, count });
            }
        }
    }
    for (key, update) in updates {
        update.finish(tx, key, name);
    }
    streams_reply.write(tx.reply);
    if streams_reply.len == 0
        && let Some(timeout) = options.timeout
    {
        tx.wait_for(Awaited::Group(name.into()), options.keys, timeout, None);
    }
    Ok(())
}

/// Returns the id after which a consumer reads its pending entries again, or `None` if the word
/// asks for new entries.
fn history_start(word: &[u8]) -> Result<Option<StreamId>> {
    match word {
        b">" => Ok(None),
        [sign @ (b'$' | b'+')] => Err(CommandError::new(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history \
             of this consumer by specifying a proper ID, or use the > ID to get new messages. The {0} \
             ID would just return an empty result set.",
            char::from(*sign)
        ))),
        _ => id::parse(word).map(Some),
    }
}

fn write_history(stream: &Stream, ids: &[StreamId], reply: &mut Reply) {
    reply.array(ids.len());
    for &id in ids {
        if let Some(item) = stream.get(id) {
            write_item(item, reply);
        } else {
            reply.array(2);
            id::write(id, reply);
            reply.null_array();
        }
    }
}
