//! These commands add and remove entries, and set a stream's counters. A stream still exists after
//! its last entry is removed.

use super::id::{self, NewId};
use super::options::TrimOptions;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::StreamEdit;
use crate::store::stream::Stream;

pub fn xadd(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut trim = TrimOptions::default();
    let mut may_create = true;
    let mut due = None;
    loop {
        if args.keyword("NOMKSTREAM") {
            may_create = false;
        } else if due.is_none() && args.keyword("DELAY") {
            due = Some(args.deadline_after(0, tx.now)?);
        } else if !trim.take(&mut args)? {
            break;
        }
    }
    let new_id = args.next().map(NewId::parse).transpose()?;
    trim.check(false)?;
    let has_fields = !args.is_empty();
    let pairs = args.pairs().filter(|_| has_fields);
    let (Some(new_id), Some(pairs)) = (new_id, pairs) else {
        return Err(CommandError::wrong_arity("xadd"));
    };
    if new_id == NewId::Exactly(id::MIN) {
        return Err(CommandError::fixed(
            "ERR The ID specified in XADD must be greater than 0-0",
        ));
    }
    let stream = match tx.stream(key)? {
        Some(stream) => stream,
        None if may_create => &Stream::default(),
        None => {
            tx.reply.null();
            return Ok(());
        }
    };
    let id = new_id.after(stream.last_id(), tx.now)?;
    if stream.entries_added() >= i64::MAX as u64 {
        return Err(CommandError::fixed(
            "ERR The stream's count of added entries would overflow",
        ));
    }
    tx.emit(key, StreamEdit::Add(vec![(id, pairs.collect())]));
    if let Some(due) = due.filter(|due| *due > tx.now) {
        tx.emit(key, StreamEdit::Delay(vec![(id, due)]));
    }
    if let (_, Some(through)) = trim.measure(stream, Some(id)) {
        tx.emit(key, StreamEdit::Trim { through });
    }
    id::write(id, tx.reply);
    Ok(())
}

pub fn xtrim(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut trim = TrimOptions::default();
    while trim.take(&mut args)? {}
    args.finish()?;
    trim.check(true)?;
    let stream = tx.stream(key)?;
    let (count, through) = stream.map_or((0, None), |stream| trim.measure(stream, None));
    if let Some(through) = through {
        tx.emit(key, StreamEdit::Trim { through });
    }
    tx.reply.count(count);
    Ok(())
}

pub fn xdel(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let Some(stream) = tx.stream(key)? else {
        tx.reply.count(0);
        return Ok(());
    };
    let mut ids = args.map(id::parse).collect::<Result<Vec<_>>>()?;
    ids.sort_unstable();
    ids.dedup();
    ids.retain(|id| stream.contains(*id));
    tx.reply.count(ids.len());
    if !ids.is_empty() {
        tx.emit(key, StreamEdit::Remove(ids));
    }
    Ok(())
}

pub fn xsetid(tx: &mut Txn, mut args: Args) -> Result {
    let too_small = |what: &str, limit: &str| {
        let text = format!("ERR The {what} specified in XSETID is smaller than {limit}");
        Err(CommandError::new(text))
    };
    let key = args.bytes()?;
    let last_id = id::parse(args.bytes()?)?;
    let mut entries_added = None;
    let mut max_deleted_id = id::MIN;
    while !args.is_empty() {
        if args.keyword("ENTRIESADDED") {
            let negative = CommandError::fixed("ERR entries_added must be positive");
            entries_added = Some(u64::try_from(args.i64()?).map_err(|_| negative)?);
        } else if args.keyword("MAXDELETEDID") {
            max_deleted_id = id::parse(args.bytes()?)?;
            if last_id < max_deleted_id {
                return too_small("ID", "the provided max_deleted_entry_id");
            }
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    let stream = tx.stream(key)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let entries_added = entries_added.unwrap_or(stream.entries_added());
    if last_id < stream.max_deleted_id() {
        return too_small("ID", "current max_deleted_entry_id");
    }
    // Unlike in Redis, this check applies even if the top entry has been deleted, so that no id is
    // ever given out twice.
    if last_id < stream.last_id() {
        return too_small("ID", "the target stream top item");
    }
    if entries_added < stream.len() as u64 {
        return too_small("entries_added", "the target stream length");
    }
    if max_deleted_id == id::MIN {
        max_deleted_id = stream.max_deleted_id();
    }
    let old = (
        stream.last_id(),
        stream.entries_added(),
        stream.max_deleted_id(),
    );
    if (last_id, entries_added, max_deleted_id) != old {
        let edit = StreamEdit::SetCounters {
            last_id,
            entries_added,
            max_deleted_id,
        };
        tx.emit(key, edit);
    }
    tx.reply.ok();
    Ok(())
}
