//! These commands read the fields and values of a hash.

use super::fields::field_of;
use crate::commands::sample::{count_and_pairing, sample};
use crate::commands::scan::{Scan, open_page};
use crate::commands::{Args, Result, Txn};
use crate::resp::Reply;
use crate::store::hash::{Hash, HashField};

/// Returns the value that the arguments `key field` name.
#[inline]
fn named_value<'k>(tx: &mut Txn<'k>, mut args: Args) -> Result<Option<&'k [u8]>> {
    let hash = tx.hash(args.bytes()?)?;
    Ok(field_of(hash, args.bytes()?).map(|field| field.value))
}

pub fn hget(tx: &mut Txn, args: Args) -> Result {
    let value = named_value(tx, args)?;
    tx.reply.bulk_or_null(value);
    Ok(())
}

pub fn hexists(tx: &mut Txn, args: Args) -> Result {
    let value = named_value(tx, args)?;
    tx.reply.flag(value.is_some());
    Ok(())
}

pub fn hstrlen(tx: &mut Txn, args: Args) -> Result {
    let value = named_value(tx, args)?;
    tx.reply.count(value.map_or(0, <[u8]>::len));
    Ok(())
}

pub fn hmget(tx: &mut Txn, mut args: Args) -> Result {
    let hash = tx.hash(args.bytes()?)?;
    tx.reply.array(args.len());
    for name in args {
        let value = field_of(hash, name).map(|field| field.value);
        tx.reply.bulk_or_null(value);
    }
    Ok(())
}

pub fn hlen(tx: &mut Txn, mut args: Args) -> Result {
    let hash = tx.hash(args.bytes()?)?;
    tx.reply.count(hash.map_or(0, Hash::len));
    Ok(())
}

pub fn hkeys(tx: &mut Txn, args: Args) -> Result {
    list_fields(tx, args, Reply::array, |reply, field| {
        reply.bulk(field.name)
    })
}

pub fn hvals(tx: &mut Txn, args: Args) -> Result {
    list_fields(tx, args, Reply::array, |reply, field| {
        reply.bulk(field.value)
    })
}

pub fn hgetall(tx: &mut Txn, args: Args) -> Result {
    list_fields(tx, args, Reply::map, name_and_value)
}

fn list_fields(
    tx: &mut Txn,
    mut args: Args,
    open: impl FnOnce(&mut Reply, usize),
    show: impl Fn(&mut Reply, HashField),
) -> Result {
    let hash = tx.hash(args.bytes()?)?;
    open(tx.reply, hash.map_or(0, Hash::len));
    for field in hash.into_iter().flat_map(Hash::fields) {
        show(tx.reply, field);
    }
    Ok(())
}

fn name_and_value(reply: &mut Reply, field: HashField) {
    reply.bulk(field.name);
    reply.bulk(field.value);
}

pub fn hrandfield(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    if args.is_empty() {
        let name = tx.hash(key)?.map(|hash| hash.random(tx.rng).name);
        tx.reply.bulk_or_null(name);
        return Ok(());
    }
    let (count, with_values) = count_and_pairing(args, "WITHVALUES")?;
    let picks = match tx.hash(key)? {
        Some(hash) => sample(
            tx.rng,
            count,
            hash.len(),
            || hash.fields(),
            |rng| hash.random(rng),
            |field| field.name,
        )?,
        None => Default::default(),
    };
    if with_values {
        tx.reply.pairs(picks.len());
        for field in picks {
            tx.reply.pair();
            name_and_value(tx.reply, field);
        }
    } else {
        tx.reply.bulks(picks.map(|field| field.name));
    }
    Ok(())
}

pub fn hscan(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut scan = Scan::start(&mut args)?;
    let mut page = Vec::new();
    let mut next_cursor = 0;
    // Redis looks at the options only if the key exists.
    if let Some(hash) = tx.hash(key)? {
        let mut with_values = true;
        while !args.is_empty() {
            if args.keyword("NOVALUES") {
                with_values = false;
            } else {
                scan.option(&mut args)?;
            }
        }
        next_cursor = hash.scan(scan.cursor, scan.count, |field| {
            if scan.matches(field.name) {
                page.push(field.name);
                page.extend(with_values.then_some(field.value));
            }
        });
    }
    open_page(tx.reply, next_cursor);
    tx.reply.bulks(page);
    Ok(())
}
