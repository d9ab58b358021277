//! Strings as arrays of bits. Bit 0 is the highest of the first byte.

mod bits;
mod field;

use super::{Command, CommandError, Keys, Result};
use crate::resp::parse_i64;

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
    .about("Reads, sets and adds to integers of any width within a string."),
    Command::read("bitfield_ro", -2, Keys::FIRST, |tx, args| {
        field::bitfield(tx, args, false)
    })
    .fast()
    .about("Reads integers of any width within a string."),
];

/// The word counts in units of `unit` bits.
fn parse_offset(word: &[u8], unit: u32) -> Result<usize> {
    let number = parse_i64(word).and_then(|number| u32::try_from(number).ok());
    let offset = number.and_then(|number| number.checked_mul(unit));
    let error = CommandError::fixed("ERR bit offset is not an integer or out of range");
    Ok(offset.ok_or(error)? as usize)
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

/// Past the end, all are clear.
fn bit(bytes: &[u8], offset: usize) -> bool {
    (bytes.get(offset / 8)).is_some_and(|byte| byte & mask(offset) != 0)
}
