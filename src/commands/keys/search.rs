//! Finding keys without knowing their names.

use crate::commands::scan::{Scan, open_page};
use crate::commands::{Args, CommandError, Result, Txn, glob};
use crate::routing::{SLOT_COUNT, hash_slot};
use crate::store::Entry;

/// How often `RANDOMKEY` picks again after meeting an expired key, before it searches in order.
const RANDOM_PICKS_MAX: usize = 100;

pub fn keys(tx: &mut Txn, mut args: Args) -> Result {
    let pattern = args.bytes()?;
    let live = tx
        .database()
        .iter()
        .filter(|entry| !entry.is_expired(tx.now));
    let found: Vec<_> = live
        .map(Entry::key)
        .filter(|key| glob::matches(pattern, key))
        .collect();
    tx.reply.bulks(found);
    Ok(())
}

pub fn scan(tx: &mut Txn, mut args: Args) -> Result {
    let mut scan = Scan::start(&mut args)?;
    let (mut type_name, mut slot) = (None, None);
    while !args.is_empty() {
        if args.keyword("TYPE") {
            type_name = Some(args.bytes()?);
        } else if slot.is_none() && args.keyword("SLOT") {
            slot = Some(take_slot(&mut args)?);
        } else {
            scan.option(&mut args)?;
        }
    }
    let is_wanted = |entry: &Entry| {
        let own_type = || entry.value().type_name().as_bytes();
        !entry.is_expired(tx.now)
            && type_name.is_none_or(|name| name.eq_ignore_ascii_case(own_type()))
            && slot.is_none_or(|slot| slot == hash_slot(entry.key()))
            && scan.matches(entry.key())
    };
    let mut found = Vec::new();
    let next_cursor = tx.database().scan(scan.cursor, scan.count, |entry| {
        if is_wanted(entry) {
            found.push(entry.key());
        }
    });
    open_page(tx.reply, next_cursor);
    tx.reply.bulks(found);
    Ok(())
}

fn take_slot(args: &mut Args) -> Result<u16> {
    let slot = u16::try_from(args.i64()?).ok();
    slot.filter(|slot| *slot < SLOT_COUNT)
        .ok_or(CommandError::fixed("ERR Invalid or out of range slot"))
}

pub fn randomkey(tx: &mut Txn, _: Args) -> Result {
    let database = tx.database();
    let picks = std::iter::from_fn(|| database.random(tx.rng)).take(RANDOM_PICKS_MAX);
    let found = picks
        .chain(database.iter())
        .find(|entry| !entry.is_expired(tx.now));
    tx.reply.bulk_or_null(found.map(Entry::key));
    Ok(())
}
