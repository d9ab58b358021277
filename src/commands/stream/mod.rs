//! Streams.

mod id;
mod options;
mod read;
mod write;

use super::{Command, Keys};

pub static COMMANDS: &[Command] = &[
    Command::grow("xadd", -5, Keys::FIRST, write::xadd)
        .fast()
        .about("Adds an entry at the end of a stream."),
    Command::write("xdel", -3, Keys::FIRST, write::xdel)
        .fast()
        .about("Removes entries of a stream by their ids."),
    Command::write("xtrim", -4, Keys::FIRST, write::xtrim)
        .about("Removes the oldest entries of a stream."),
    Command::read("xlen", 2, Keys::FIRST, read::xlen)
        .fast()
        .about("Counts the entries of a stream."),
    Command::read("xrange", -4, Keys::FIRST, read::xrange)
        .about("Returns the entries in a range of ids, oldest first."),
    Command::read("xrevrange", -4, Keys::FIRST, read::xrevrange)
        .about("Returns the entries in a range of ids, newest first."),
];
