//! The bitmap commands treat a string as an array of bits. Bit 0 is the highest bit of the first
//! byte.

mod bits;
mod field;
mod offset;

use super::{Command, Keys, KeyspaceEvent};

const AFTER_THE_OPERATION: Keys = Keys::Range {
    first: 2,
    last: -1,
    step: 1,
};

pub static COMMANDS: &[Command] = &[
    Command::read("getbit", 3, Keys::FIRST, bits::getbit)
        .fast()
        .about("Returns one bit of a string."),
    Command::grow("setbit", 4, Keys::FIRST, bits::setbit)
        .edit_event(KeyspaceEvent::string("setbit"))
        .about("Sets one bit of a string, and returns the old one."),
    Command::read("bitcount", -2, Keys::FIRST, bits::bitcount)
        .about("Counts the set bits of a string, or of a part of it."),
    Command::read("bitpos", -3, Keys::FIRST, bits::bitpos)
        .about("Finds the first set or clear bit of a string, or of a part of it."),
    Command::grow("bitop", -4, AFTER_THE_OPERATION, bits::bitop)
        .stores()
        .about("Stores the AND, OR, XOR or NOT of strings."),
    Command::grow("bitfield", -2, Keys::FIRST, |tx, args| {
        field::bitfield(tx, args, true)
    })
    .edit_event(KeyspaceEvent::string("setbit"))
    .about("Reads, sets and adds to integers of any width within a string."),
    Command::read("bitfield_ro", -2, Keys::FIRST, |tx, args| {
        field::bitfield(tx, args, false)
    })
    .fast()
    .about("Reads integers of any width within a string."),
];
