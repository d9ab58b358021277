//! Adding and removing entries. A stream stays when its last entry goes.

use super::id::{self, NewId};
use super::options::TrimOptions;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::StreamEdit;
use crate::store::stream::Stream;

pub fn xadd(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let (mut trim, mut may_create) = (TrimOptions::default(), true);
    loop {
        if args.keyword("NOMKSTREAM") {
            may_create = false;
        } else if !trim.take(&mut args)? {
            break;
        }
    }
    let new_id = args.next().map(NewId::parse).transpose()?;
    trim.check(false)?;
    let (Some(new_id), false, Some(pairs)) = (new_id, args.is_empty(), args.pairs()) else {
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
    tx.emit(key, StreamEdit::Add(vec![(id, pairs.collect())]));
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
