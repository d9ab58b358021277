//! `FILLGET` and `FILLSET` prevent cache stampedes: one caller computes a missing or stale value,
//! and the others need not.

use crate::commands::block::{Awaited, Timeout};
use crate::commands::string::store;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::Expiry;
use crate::resp::parse_i64;

pub fn fillget(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let until = args.deadline_after(1, tx.now)?;
    let timeout = args
        .keyword("WAIT")
        .then(|| Timeout::parse_ms(args.bytes()?, tx.now))
        .transpose()?;
    args.finish()?;
    if timeout.is_some() && !tx.may_wait {
        return Err(CommandError::fixed(
            "ERR FILLGET cannot WAIT in a transaction or a script",
        ));
    }
    let value = tx.string(key)?;
    if let Some(value) = value.filter(|_| !tx.fills.is_stale(tx.db, key, tx.now)) {
        tx.reply.bulks([b"HIT", value]);
        return Ok(());
    }
    let token = tx.fills.claim(tx.db, key, until, tx.now);
    tx.reply.array(2 + usize::from(value.is_some()));
    match (value, token) {
        (Some(value), _) => {
            tx.reply.bulk("STALE");
            tx.reply.bulk(value);
        }
        (None, Some(_)) => tx.reply.bulk("FILL"),
        (None, None) => tx.reply.bulk("BUSY"),
    }
    tx.reply.bulk_or_null(token.map(|token| token.to_string()));
    let is_busy = value.is_none() && token.is_none();
    if is_busy && let Some(timeout) = timeout {
        tx.wait_for(Awaited::Fill, [key], timeout, None);
    }
    Ok(())
}

pub fn fillset(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let value = args.bytes()?;
    let stale_from = args.deadline_after(1, tx.now)?;
    let token = parse_i64(args.bytes()?).map(i64::cast_unsigned);
    let deadline = if args.keyword("SWR") {
        args.deadline_after(1, stale_from)?
    } else {
        stale_from
    };
    args.finish()?;
    tx.string(key)?;
    let claim = tx.fills.live_claim(tx.db, key, tx.now);
    let is_own = claim.is_some_and(|claim| Some(claim.value) == token);
    if is_own {
        // Without a stale mark the stale value would be served as fresh, so it expires instead.
        let has_room = tx.fills.has_room_for_mark(tx.db, key, tx.now);
        let deadline = if has_room { deadline } else { stale_from };
        store(tx, key, value, Expiry::At(deadline))?;
        tx.fills.fill(tx.db, key, stale_from..deadline, tx.now);
    }
    tx.reply.flag(is_own);
    Ok(())
}
