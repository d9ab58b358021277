//! The string commands read and write strings, and treat them as counters.

mod conditional;
mod counter;
mod lcs;
mod options;
mod range;
mod whole;

pub use self::whole::store;
use super::deadline::TimeForm;
use super::{Command, Invalidation, Keys, KeyspaceEvent, Traits};

/// Keys that alternate with their values.
const PAIRED_KEYS: Keys = Keys::Range {
    first: 1,
    last: -1,
    step: 2,
};

pub static COMMANDS: &[Command] = &[
    Command::read("get", 2, Keys::FIRST, whole::get)
        .traits(Traits::COUNTED_AS_GET)
        .fast()
        .about("Returns a string."),
    Command::read("mget", -2, Keys::ALL, whole::mget)
        .fast()
        .about("Returns several strings, with nil for each key that is not one."),
    Command::write("getdel", 2, Keys::FIRST, whole::getdel)
        .fast()
        .invalidates(Invalidation::NamedKeys)
        .about("Returns a string and deletes it."),
    Command::write("getex", -2, Keys::FIRST, whole::getex)
        .fast()
        .about("Returns a string, and can set or clear its deadline."),
    Command::grow("set", -3, Keys::FIRST, whole::set)
        .traits(Traits::COUNTED_AS_SET)
        .blind()
        .reads_keys_if(options::reads_old_value)
        .about("Makes a key a string, whatever it was, or only on a condition."),
    Command::grow("setnx", 3, Keys::FIRST, whole::setnx)
        .fast()
        .blind()
        .about("Stores a string unless the key exists."),
    Command::grow("setex", 4, Keys::FIRST, |tx, args| {
        whole::set_expiring(tx, args, TimeForm::Seconds, "setex")
    })
    .blind()
    .about("Stores a string for a number of seconds."),
    Command::grow("psetex", 4, Keys::FIRST, |tx, args| {
        whole::set_expiring(tx, args, TimeForm::Millis, "psetex")
    })
    .blind()
    .about("Stores a string for a number of milliseconds."),
    Command::grow("getset", 3, Keys::FIRST, whole::getset)
        .fast()
        .about("Stores a string and returns the one that it replaces."),
    Command::grow("mset", -3, PAIRED_KEYS, whole::mset)
        .blind()
        .event_per_op()
        .about("Stores several strings at once."),
    Command::grow("msetnx", -3, PAIRED_KEYS, whole::msetnx)
        .blind()
        .about("Stores several strings at once, unless one of the keys exists."),
    Command::read("strlen", 2, Keys::FIRST, range::strlen)
        .fast()
        .about("Returns a string's length in bytes."),
    Command::read("getrange", 4, Keys::FIRST, range::getrange)
        .about("Returns the bytes between two positions of a string."),
    Command::read("substr", 4, Keys::FIRST, range::getrange).about("An older name for GETRANGE."),
    Command::read("lcs", -3, Keys::FIRST_TWO, lcs::lcs)
        .about("Finds the longest common subsequence of two strings."),
    Command::grow("append", 3, Keys::FIRST, range::append)
        .fast()
        .blind()
        .edit_event(KeyspaceEvent::string("append"))
        .about("Adds bytes to the end of a string."),
    Command::grow("setrange", 4, Keys::FIRST, range::setrange)
        .blind()
        .edit_event(KeyspaceEvent::string("setrange"))
        .about("Overwrites part of a string, padding it with zeros if it is too short."),
    Command::grow("incr", 2, Keys::FIRST, counter::incr)
        .fast()
        .edit_event(KeyspaceEvent::string("incrby"))
        .about("Adds one to an integer."),
    Command::grow("decr", 2, Keys::FIRST, counter::decr)
        .fast()
        .edit_event(KeyspaceEvent::string("incrby"))
        .about("Subtracts one from an integer."),
    Command::grow("incrby", -3, Keys::FIRST, counter::incrby)
        .word_counts(&[3, 5])
        .fast()
        .edit_event(KeyspaceEvent::string("incrby"))
        .about("Adds to an integer, unless that would take it past MAX."),
    Command::grow("decrby", 3, Keys::FIRST, counter::decrby)
        .fast()
        .edit_event(KeyspaceEvent::string("incrby"))
        .about("Subtracts from an integer."),
    Command::grow("incrbyfloat", 3, Keys::FIRST, counter::incrbyfloat)
        .fast()
        .edit_event(KeyspaceEvent::string("incrbyfloat"))
        .about("Adds to a floating-point number."),
    Command::write("take", 3, Keys::FIRST, counter::take)
        .fast()
        .edit_event(KeyspaceEvent::string("incrby"))
        .about("Subtracts from an integer, unless it is too small."),
    Command::grow("transfer", -4, Keys::FIRST_TWO, counter::transfer)
        .fast()
        .edit_event(KeyspaceEvent::string("incrby"))
        .about("Moves an amount from one integer to another, unless there is too little."),
    Command::write("delex", 4, Keys::FIRST, conditional::delex)
        .fast()
        .about("Deletes a string if it equals the one given."),
    Command::grow("setv", -3, Keys::FIRST, conditional::setv)
        .about("Stores a string with a version, if it has the version given."),
];
