//! The `JSON.*` commands store and edit JSON documents, with the syntax and replies of RedisJSON.
//!
//! `scanner` parses a JSONPath into the types of `syntax`, `select` finds its matches under a
//! `budget`, and `writer` emits the edits.

mod array;
mod budget;

mod get;
mod inspect;
mod key_path;
mod merge;
mod path;
mod pattern;
mod remove;
mod scalar;
mod scanner;
mod select;
mod set;
mod syntax;
mod writer;

use super::{Command, Keys, KeyspaceEvent};

const TRIPLES: Keys = Keys::Range {
    first: 1,
    last: -1,
    step: 3,
};

pub static COMMANDS: &[Command] = &[
    Command::grow("json.set", -4, Keys::FIRST, set::set)
        .about("Sets a document, or the values at a path."),
    Command::grow("json.mset", -4, TRIPLES, set::mset)
        .about("Sets values in several documents, all or none."),
    Command::grow("json.merge", 4, Keys::FIRST, merge::merge)
        .about("Applies a merge patch to the values at a path."),
    Command::read("json.get", -2, Keys::FIRST, get::get)
        .about("Returns the values at some paths, as JSON text."),
    Command::read("json.mget", -3, Keys::ALL_BUT_LAST, get::mget)
        .about("Returns the values at a path in several documents."),
    Command::write("json.del", -2, Keys::FIRST, remove::del)
        .removal_event(KeyspaceEvent::module("json.del"))
        .about("Removes the values at a path, or the document."),
    Command::write("json.forget", -2, Keys::FIRST, remove::del)
        .removal_event(KeyspaceEvent::module("json.del"))
        .edit_event(KeyspaceEvent::module("json.del"))
        .about("Removes the values at a path, or the document."),
    Command::write("json.clear", -2, Keys::FIRST, remove::clear)
        .about("Empties the arrays and objects at a path, and sets the numbers to 0."),
    Command::read("json.type", -2, Keys::FIRST, inspect::type_of)
        .about("Returns the types of the values at a path."),
    Command::grow("json.toggle", -2, Keys::FIRST, scalar::toggle)
        .about("Negates the booleans at a path."),
    Command::grow("json.numincrby", 4, Keys::FIRST, scalar::numincrby)
        .about("Adds to the numbers at a path."),
    Command::grow("json.nummultby", 4, Keys::FIRST, scalar::nummultby)
        .about("Multiplies the numbers at a path."),
    Command::read("json.strlen", -2, Keys::FIRST, inspect::strlen)
        .about("Counts the bytes of the strings at a path."),
    Command::grow("json.strappend", -3, Keys::FIRST, scalar::strappend)
        .about("Adds to the end of the strings at a path."),
    Command::read("json.arrlen", -2, Keys::FIRST, inspect::arrlen)
        .about("Counts the items of the arrays at a path."),
    Command::grow("json.arrappend", -4, Keys::FIRST, array::arrappend)
        .about("Adds items at the end of the arrays at a path."),
    Command::grow("json.arrinsert", -5, Keys::FIRST, array::arrinsert)
        .about("Adds items before an index of the arrays at a path."),
    Command::write("json.arrpop", -2, Keys::FIRST, array::arrpop)
        .about("Removes and returns an item of the arrays at a path."),
    Command::write("json.arrtrim", 5, Keys::FIRST, array::arrtrim)
        .about("Cuts the arrays at a path down to a range."),
    Command::read("json.arrindex", -4, Keys::FIRST, inspect::arrindex)
        .about("Finds a value in the arrays at a path."),
    Command::read("json.objlen", -2, Keys::FIRST, inspect::objlen)
        .about("Counts the members of the objects at a path."),
    Command::read("json.objkeys", -2, Keys::FIRST, inspect::objkeys)
        .about("Returns the member names of the objects at a path."),
];
