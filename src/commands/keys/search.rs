//! `KEYS`, `SCAN` and `RANDOMKEY` find keys without knowing their names.

use crate::commands::scan::{Scan, open_page};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::glob::Glob;
use crate::resp::Request;
use crate::routing::{SHARDS_MAX, SLOT_COUNT, hash_slot};
use crate::store::{Database, Entry};

/// How often `RANDOMKEY` picks again after meeting an expired key, before it searches in order.
const RANDOM_PICKS_MAX: usize = 100;

fn is_visible(tx: &Txn, entry: &Entry) -> bool {
    !entry.is_expired(tx.now) && !tx.keyspace.hides(entry)
}

pub fn keys(tx: &mut Txn, mut args: Args) -> Result {
    let glob = Glob::new(args.bytes()?)?;
    let live = tx.database().iter().filter(|entry| is_visible(tx, entry));
    let found: Vec<_> = live
        .map(Entry::key)
        .filter(|key| glob.matches(key))
        .collect();
    tx.reply.bulks(found);
    Ok(())
}

struct ScanOptions<'a> {
    scan: Scan,
    type_name: Option<&'a [u8]>,
    slot: Option<u16>,
}

/// Parses the cursor and the options of `SCAN`.
fn scan_options(mut args: Args) -> Result<ScanOptions> {
    let mut scan = Scan::start(&mut args)?;
    let mut type_name = None;
    let mut slot = None;
    while !args.is_empty() {
        if args.keyword("TYPE") {
            type_name = Some(args.bytes()?);
        } else if slot.is_none() && args.keyword("SLOT") {
            slot = Some(take_slot(&mut args)?);
        } else {
            scan.option(&mut args)?;
        }
    }
    Ok(ScanOptions {
        scan,
        type_name,
        slot,
    })
}

/// Returns the slot that the `SLOT` option of a valid `SCAN` names.
pub fn scanned_slot(request: Request) -> Option<u16> {
    scan_options(Args::new(request, 1)).ok()?.slot
}

pub fn scan(tx: &mut Txn, args: Args) -> Result {
    let ScanOptions {
        mut scan,
        type_name,
        slot,
    } = scan_options(args)?;
    // A slot can migrate between two calls, and each server has its own order of keys. So the
    // cursor names its shard, in bits that only a table of billions of keys would need.
    let names_shard = slot.is_some() && tx.config.is_cluster();
    let shard_mask = SHARDS_MAX as u64 - 1;
    let shard = tx.shard as u64;
    if names_shard {
        scan.cursor = if scan.cursor & shard_mask == shard {
            scan.cursor & !shard_mask
        } else {
            Database::start_of_table(scan.cursor)
        };
    }
    let is_wanted = |entry: &Entry| {
        let own_type = || entry.value().type_name().as_bytes();
        is_visible(tx, entry)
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
    if names_shard && next_cursor != 0 {
        open_page(tx.reply, next_cursor & !shard_mask | shard)
    } else {
        open_page(tx.reply, next_cursor)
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
