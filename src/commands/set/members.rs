//! These commands add, remove, test and sample the members of a set.

use crate::commands::args::distinct;
use crate::commands::sample::{Picks, sample};
use crate::commands::scan::{Scan, open_page};
use crate::commands::{Args, Result, Txn};
use crate::record::SetEdit;
use crate::store::set::Set;

pub fn sadd(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let set = tx.set(key)?;
    let added = distinct(args.filter(|member| !has(set, member)));
    tx.reply.count(added.len());
    if !added.is_empty() {
        tx.emit(key, SetEdit::Add(added));
    }
    Ok(())
}

pub fn srem(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let set = tx.set(key)?;
    let removed = distinct(args.filter(|member| has(set, member)));
    tx.reply.count(removed.len());
    if let Some(set) = set {
        emit_removal(tx, key, set, removed);
    }
    Ok(())
}

pub fn smove(tx: &mut Txn, mut args: Args) -> Result {
    let source_key = args.bytes()?;
    let target_key = args.bytes()?;
    let member = args.bytes()?;
    let Some(source) = tx.set(source_key)? else {
        tx.reply.flag(false);
        return Ok(());
    };
    let target = tx.set(target_key)?;
    let is_member = source.contains(member);
    if is_member && source_key != target_key {
        emit_removal(tx, source_key, source, vec![member]);
        if !has(target, member) {
            tx.emit(target_key, SetEdit::Add(vec![member]));
        }
    }
    tx.reply.flag(is_member);
    Ok(())
}

pub fn spop(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let count = args.optional_count(Args::pop_count)?;
    match (tx.set(key)?, count) {
        (None, None) => tx.reply.null(),
        (None, Some(_)) => tx.reply.set(0),
        (Some(set), None) => {
            let member = set.random(tx.rng);
            tx.reply.bulk(member);
            emit_removal(tx, key, set, vec![member]);
        }
        (Some(set), Some(count)) => {
            let members = Vec::from_iter(pick(tx, set, count as i64)?);
            tx.reply.set(members.len());
            for member in &members {
                tx.reply.bulk(member);
            }
            emit_removal(tx, key, set, members);
        }
    }
    Ok(())
}

pub fn srandmember(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let count = args.optional_count(Args::signed_count)?;
    match (tx.set(key)?, count) {
        (set, None) => tx.reply.bulk_or_null(set.map(|set| set.random(tx.rng))),
        (None, Some(_)) => tx.reply.array(0),
        (Some(set), Some(count)) => {
            let members = pick(tx, set, count)?;
            tx.reply.bulks(members);
        }
    }
    Ok(())
}

pub fn scard(tx: &mut Txn, mut args: Args) -> Result {
    let len = tx.set(args.bytes()?)?.map_or(0, Set::len);
    tx.reply.count(len);
    Ok(())
}

pub fn sismember(tx: &mut Txn, mut args: Args) -> Result {
    let set = tx.set(args.bytes()?)?;
    tx.reply.flag(has(set, args.bytes()?));
    Ok(())
}

pub fn smismember(tx: &mut Txn, mut args: Args) -> Result {
    let set = tx.set(args.bytes()?)?;
    tx.reply.array(args.len());
    for member in args {
        tx.reply.flag(has(set, member));
    }
    Ok(())
}

pub fn sscan(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut scan = Scan::start(&mut args)?;
    let mut page = Vec::new();
    let mut next_cursor = 0;
    // As in Redis, the options go unread if the key is missing.
    if let Some(set) = tx.set(key)? {
        scan.options(args)?;
        next_cursor = set.scan(scan.cursor, scan.count, |member| page.push(member));
        page.retain(|member| scan.matches(member));
    }
    open_page(tx.reply, next_cursor);
    tx.reply.bulks(page);
    Ok(())
}

fn has(set: Option<Set>, member: &[u8]) -> bool {
    set.is_some_and(|set| set.contains(member))
}

/// Emits the removal of `members`, which must be distinct and all in `set`.
fn emit_removal(tx: &mut Txn, key: &[u8], set: Set, members: Vec<&[u8]>) {
    tx.emit_removal(key, members.len(), set.len(), SetEdit::Remove(members));
}

fn pick<'a>(tx: &mut Txn, set: Set<'a>, count: i64) -> Result<Picks<&'a [u8]>> {
    let all = || set.members();
    let one = |rng: &mut _| set.random(rng);
    sample(tx.rng, count, set.len(), all, one, |member| member)
}
