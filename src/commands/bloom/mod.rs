//! Bloom filters.

mod options;
mod sizing;
mod write;

use super::{Args, Command, CommandError, Keys, Result, Txn};
use crate::record::ItemHash;
use crate::store::bloom::BloomFilter;

const NOT_FOUND: CommandError = CommandError::fixed("ERR not found");

pub static COMMANDS: &[Command] = &[
    Command::grow("bf.reserve", -4, Keys::FIRST, write::reserve)
        .fast()
        .about("Creates an empty Bloom filter."),
    Command::grow("bf.add", 3, Keys::FIRST, write::add)
        .fast()
        .about("Adds an item to a Bloom filter."),
    Command::grow("bf.madd", -3, Keys::FIRST, write::madd).about("Adds items to a Bloom filter."),
    Command::grow("bf.insert", -4, Keys::FIRST, write::insert)
        .about("Adds items to a Bloom filter, with options for creating it."),
    Command::read("bf.exists", 3, Keys::FIRST, exists)
        .fast()
        .about("Tells whether an item is probably in a Bloom filter."),
    Command::read("bf.mexists", -3, Keys::FIRST, mexists)
        .about("Tells which items are probably in a Bloom filter."),
    Command::read("bf.card", 2, Keys::FIRST, card)
        .fast()
        .about("Counts the items that a Bloom filter took as new."),
    Command::read("bf.info", -2, Keys::FIRST, info)
        .fast()
        .about("Returns the capacity, size and growth of a Bloom filter."),
];

fn exists(tx: &mut Txn, mut args: Args) -> Result {
    let filter = tx.bloom(args.bytes()?)?;
    for item in args {
        let is_there = filter.is_some_and(|filter| filter.contains(ItemHash::of(item)));
        tx.reply.boolean(is_there);
    }
    Ok(())
}

fn mexists(tx: &mut Txn, args: Args) -> Result {
    tx.reply.array(args.len() - 1);
    exists(tx, args)
}

fn card(tx: &mut Txn, mut args: Args) -> Result {
    let count = tx.bloom(args.bytes()?)?.map_or(0, BloomFilter::item_count);
    tx.reply.integer(count as i64);
    Ok(())
}

fn info(tx: &mut Txn, mut args: Args) -> Result {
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
    match has_names {
        true => tx.reply.map(figures.len()),
        false => tx.reply.array(1),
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
