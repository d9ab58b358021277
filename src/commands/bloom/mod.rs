//! The `BF.*` commands create, fill and query scalable Bloom filters.

mod options;
mod read;
mod sizing;
mod write;

use self::read::{card, exists, info, mexists};
use super::{Command, Keys};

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
