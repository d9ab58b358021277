//! Finding keys without knowing their names.

use crate::commands::scan::{Scan, open_page};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::glob::Glob;
use crate::resp::Request;
use crate::routing::{SHARDS_MAX, SLOT_COUNT, hash_slot};
use crate::store::{Database, Entry};

/// How often `RANDOMKEY` picks again after meeting an expired key, before it searches in order.
const RANDOM_PICKS_MAX: usize = 100;

fn is_shown(tx: &Txn, entry: &Entry) -> bool {
    !entry.is_expired(tx.now) && !tx.keyspace.hides(entry)
}

pub fn keys(tx: &mut Txn, mut args: Args) -> Result {
    let glob = Glob::new(args.bytes()?)?;
    let live = tx.database().iter().filter(|entry| is_shown(tx, entry));
    let found: Vec<_> = live
        .map(Entry::key)
        .filter(|key| glob.matches(key))
        .collect();
    tx.reply.bulks(found);
    Ok(())
}

type ScanOptions<'a> = (Scan, Option<&'a [u8]>, Option<u16>);

/// Also gives the type and the slot.
fn scan_options(mut args: Args) -> Result<ScanOptions> {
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
    Ok((scan, type_name, slot))
}

/// The slot that a valid `SCAN` names.
pub fn scanned_slot(request: Request) -> Option<u16> {
    scan_options(Args::new(request, 1)).ok()?.2
}

pub fn scan(tx: &mut Txn, args: Args) -> Result {
    let (mut scan, type_name, slot) = scan_options(args)?;
    // A slot can move between two calls, and each shard has its own order of keys. So the cursor
    // names its shard, in bits that only a table of billions of keys would need.
    let is_marked = slot.is_some() && tx.config.is_cluster();
    let (mask, mark) = (SHARDS_MAX as u64 - 1, tx.shard as u64);
    if is_marked {
        scan.cursor = match scan.cursor & mask == mark {
            true => scan.cursor & !mask,
            false => Database::start_of_table(scan.cursor),
        };
    }
    let is_wanted = |entry: &Entry| {
        let own_type = || entry.value().type_name().as_bytes();
        is_shown(tx, entry)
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
    match is_marked && next_cursor != 0 {
        true => open_page(tx.reply, next_cursor & !mask | mark),
        false => open_page(tx.reply, next_cursor),
    }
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
        .find(|entry| !entry.is_expired(tx.now) && !tx.keyspace.hides(entry));
    tx.reply.bulk_or_null(found.map(Entry::key));
    Ok(())
}
