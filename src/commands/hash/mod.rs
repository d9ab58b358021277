//! The hash commands work on the fields of a hash, and on the deadlines of those fields.

mod expiry;
mod fields;
mod read;
mod write;

use super::{Command, Keys, KeyspaceEvent};

pub static COMMANDS: &[Command] = &[
    Command::grow("hset", -4, Keys::FIRST, write::hset)
        .element(2)
        .fast()
        .blind()
        .about("Sets fields of a hash, and counts the new ones."),
    Command::grow("hmset", -4, Keys::FIRST, write::hmset)
        .element(2)
        .fast()
        .blind()
        .about("Sets fields of a hash."),
    Command::grow("hsetnx", 4, Keys::FIRST, write::hsetnx)
        .element(2)
        .fast()
        .blind()
        .about("Sets a field unless it exists."),
    Command::grow("hincrby", 4, Keys::FIRST, write::hincrby)
        .element(2)
        .fast()
        .edit_event(KeyspaceEvent::hash("hincrby"))
        .about("Adds to the integer in a field."),
    Command::grow("hincrbyfloat", 4, Keys::FIRST, write::hincrbyfloat)
        .element(2)
        .fast()
        .edit_event(KeyspaceEvent::hash("hincrbyfloat"))
        .about("Adds to the decimal number in a field."),
    Command::write("hdel", -3, Keys::FIRST, write::hdel)
        .element(2)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::hash("hdel"))
        .about("Removes fields from a hash."),
    Command::read("hget", 3, Keys::FIRST, read::hget)
        .element(2)
        .fast()
        .about("Returns a field's value."),
    Command::read("hmget", -3, Keys::FIRST, read::hmget)
        .element(2)
        .fast()
        .about("Returns the values of several fields."),
    Command::read("hexists", 3, Keys::FIRST, read::hexists)
        .element(2)
        .fast()
        .about("Says whether a field exists."),
    Command::read("hstrlen", 3, Keys::FIRST, read::hstrlen)
        .fast()
        .about("Returns the length of a field's value."),
    Command::read("hlen", 2, Keys::FIRST, read::hlen)
        .fast()
        .about("Counts a hash's fields."),
    Command::read("hkeys", 2, Keys::FIRST, read::hkeys).about("Returns the names of all fields."),
    Command::read("hvals", 2, Keys::FIRST, read::hvals).about("Returns the values of all fields."),
    Command::read("hgetall", 2, Keys::FIRST, read::hgetall)
        .about("Returns all fields with their values."),
    Command::read("hrandfield", -2, Keys::FIRST, read::hrandfield)
        .about("Returns fields picked at random."),
    Command::read("hscan", -3, Keys::FIRST, read::hscan)
        .about("Walks a hash a few fields at a time."),
    Command::write("hexpire", -6, Keys::FIRST, expiry::hexpire)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::hash("hdel"))
        .about("Makes fields expire in some seconds."),
    Command::write("hpexpire", -6, Keys::FIRST, expiry::hpexpire)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::hash("hdel"))
        .about("Makes fields expire in some milliseconds."),
    Command::write("hexpireat", -6, Keys::FIRST, expiry::hexpireat)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::hash("hdel"))
        .about("Makes fields expire at a Unix time in seconds."),
    Command::write("hpexpireat", -6, Keys::FIRST, expiry::hpexpireat)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::hash("hdel"))
        .about("Makes fields expire at a Unix time in milliseconds."),
    Command::write("hpersist", -5, Keys::FIRST, expiry::hpersist)
        .fast()
        .blind()
        .about("Removes the deadlines of fields."),
    Command::read("httl", -5, Keys::FIRST, expiry::httl)
        .fast()
        .about("Returns the seconds that fields have left."),
    Command::read("hpttl", -5, Keys::FIRST, expiry::hpttl)
        .fast()
        .about("Returns the milliseconds that fields have left."),
    Command::read("hexpiretime", -5, Keys::FIRST, expiry::hexpiretime)
        .fast()
        .about("Returns the deadlines of fields in Unix seconds."),
    Command::read("hpexpiretime", -5, Keys::FIRST, expiry::hpexpiretime)
        .fast()
        .about("Returns the deadlines of fields in Unix milliseconds."),
];
