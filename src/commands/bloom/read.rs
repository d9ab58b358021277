//! These commands test items against a Bloom filter, and describe the filter.

use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::ItemHash;
use crate::store::bloom::BloomFilter;

pub const NOT_FOUND: CommandError = CommandError::fixed("ERR not found");

pub fn exists(tx: &mut Txn, mut args: Args) -> Result {
    let filter = tx.bloom(args.bytes()?)?;
    for item in args {
        let is_present = filter.is_some_and(|filter| filter.contains(ItemHash::of(item)));
        tx.reply.boolean(is_present);
    }
    Ok(())
}

pub fn mexists(tx: &mut Txn, args: Args) -> Result {
    tx.reply.array(args.len() - 1);
    exists(tx, args)
}

pub fn card(tx: &mut Txn, mut args: Args) -> Result {
    let count = tx.bloom(args.bytes()?)?.map_or(0, BloomFilter::item_count);
    tx.reply.integer(count as i64);
    Ok(())
}

pub fn info(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let keywords = ["CAPACITY", "SIZE", "FILTERS", "ITEMS", "EXPANSION"];
    let chosen = keywords.iter().position(|keyword| args.keyword(keyword));
    args.finish()?;
    let filter = tx.bloom(key)?.ok_or(NOT_FOUND)?;
    let all = [
        ("Capacity", Some(filter.capacity())),
        ("Size", Some(filter.extent().bytes)),
        ("Number of filters", Some(filter.layer_count() as u64)),
        ("Number of items inserted", Some(filter.item_count())),
        ("Expansion rate", filter.settings().expansion),
    ];
    let figures = chosen.map_or(&all[..], |index| &all[index..=index]);
    let has_names = chosen.is_none() || tx.reply.is_resp3();
    if has_names {
        tx.reply.map(figures.len())
    } else {
        tx.reply.array(1)
    }
    for (name, figure) in figures {
        if has_names {
            tx.reply.bulk(name);
        }
        match figure {
            Some(number) => tx.reply.integer(*number as i64),
            None => tx.reply.null(),
        }
    }
    Ok(())
}
