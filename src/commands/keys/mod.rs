//! These commands work on keys of any type, and on whole databases.

mod database;
mod dump;
mod expiry;
mod merge;
mod object;
mod presence;
mod rename;
mod repeats;
mod search;

pub use self::expiry::change_deadline;
use self::expiry::{expire, report_deadline};
pub use self::repeats::{RepeatedReads, check_repeats, lookup_cost};
pub use self::search::scanned_slot;
use super::deadline::TimeForm;
use super::{Command, Invalidation, Keys, KeyspaceEvent, Merge, Scope};

pub static COMMANDS: &[Command] = &[
    Command::write("del", -2, Keys::ALL, presence::del)
        .blind()
        .about("Deletes keys."),
    Command::write("unlink", -2, Keys::ALL, presence::del)
        .fast()
        .blind()
        .about("Deletes keys, as DEL does."),
    Command::read("exists", -2, Keys::ALL, presence::exists)
        .fast()
        .about("Counts how many of the given keys exist."),
    Command::read("touch", -2, Keys::ALL, presence::touch)
        .fast()
        .about("Marks keys as used, and counts those that exist."),
    Command::read("type", 2, Keys::FIRST, presence::type_name)
        .fast()
        .about("Names the type of a key's value."),
    Command::read("keys", 2, Keys::None, search::keys)
        .merged(Merge::Keys(merge::keys))
        .acl_categories(&["keyspace", "dangerous"])
        .about("Returns every key that matches a pattern."),
    Command::read("scan", -2, Keys::None, search::scan)
        .merged(Merge::Keys(merge::scan))
        .on(Scope::SlotOption)
        .about("Returns some keys, and a cursor from which to go on."),
    Command::read("randomkey", 1, Keys::None, search::randomkey)
        .merged(Merge::Keys(merge::randomkey))
        .about("Picks a key at random."),
    Command::write("rename", 3, Keys::FIRST_TWO, rename::rename)
        .moves()
        .source_event(KeyspaceEvent::generic("rename_from"))
        .target_event(KeyspaceEvent::generic("rename_to"))
        .about("Gives a key a new name, replacing any key of that name."),
    Command::write("renamenx", 3, Keys::FIRST_TWO, rename::renamenx)
        .fast()
        .moves()
        .source_event(KeyspaceEvent::generic("rename_from"))
        .target_event(KeyspaceEvent::generic("rename_to"))
        .about("Gives a key a new name, unless that name is taken."),
    Command::grow("copy", -3, Keys::FIRST_TWO, rename::copy)
        .copies()
        .target_event(KeyspaceEvent::generic("copy_to"))
        .about("Copies a key's value and deadline to another key."),
    Command::write("move", 3, Keys::FIRST, rename::move_to_db)
        .fast()
        .source_event(KeyspaceEvent::generic("move_from"))
        .target_event(KeyspaceEvent::generic("move_to"))
        .about("Moves a key to another database, unless its name is taken there."),
    Command::read("dump", 2, Keys::FIRST, dump::dump)
        .about("Returns a key's value as bytes for RESTORE."),
    Command::grow("restore", -4, Keys::FIRST, dump::restore)
        .blind()
        .acl_categories(&["keyspace", "dangerous"])
        .target_event(KeyspaceEvent::generic("restore"))
        .about("Creates a key from what DUMP has returned."),
    Command::container("object", -2, object::OBJECT).about("Tells how a key is held and used."),
    Command::write("expire", -3, Keys::FIRST, |tx, args| {
        expire(tx, args, TimeForm::Seconds, "expire")
    })
    .fast()
    .blind()
    .about("Makes a key expire after a number of seconds."),
    Command::write("pexpire", -3, Keys::FIRST, |tx, args| {
        expire(tx, args, TimeForm::Millis, "pexpire")
    })
    .fast()
    .blind()
    .about("Makes a key expire after a number of milliseconds."),
    Command::write("expireat", -3, Keys::FIRST, |tx, args| {
        expire(tx, args, TimeForm::UnixSeconds, "expireat")
    })
    .fast()
    .blind()
    .about("Makes a key expire at a Unix time in seconds."),
    Command::write("pexpireat", -3, Keys::FIRST, |tx, args| {
        expire(tx, args, TimeForm::UnixMillis, "pexpireat")
    })
    .fast()
    .blind()
    .about("Makes a key expire at a Unix time in milliseconds."),
    Command::write("persist", 2, Keys::FIRST, expiry::persist)
        .fast()
        .blind()
        .about("Clears a key's deadline."),
    Command::read("ttl", 2, Keys::FIRST, |tx, args| {
        report_deadline(tx, args, TimeForm::Seconds)
    })
    .fast()
    .about("Returns the seconds that a key has left."),
    Command::read("pttl", 2, Keys::FIRST, |tx, args| {
        report_deadline(tx, args, TimeForm::Millis)
    })
    .fast()
    .about("Returns the milliseconds that a key has left."),
    Command::read("expiretime", 2, Keys::FIRST, |tx, args| {
        report_deadline(tx, args, TimeForm::UnixSeconds)
    })
    .fast()
    .about("Returns a key's deadline in Unix seconds."),
    Command::read("pexpiretime", 2, Keys::FIRST, |tx, args| {
        report_deadline(tx, args, TimeForm::UnixMillis)
    })
    .fast()
    .about("Returns a key's deadline in Unix milliseconds."),
];

pub static DATABASE_COMMANDS: &[Command] = &[
    Command::read("dbsize", 1, Keys::None, database::dbsize)
        .merged(Merge::Keys(merge::dbsize))
        .fast()
        .acl_categories(&["keyspace"])
        .about("Counts the keys of the selected database."),
    Command::write("swapdb", 3, Keys::None, database::swapdb)
        .fast()
        .acl_categories(&["keyspace", "dangerous"])
        .invalidates(Invalidation::NamedDatabases)
        .about("Exchanges the contents of two databases."),
    Command::write("flushdb", -1, Keys::None, database::flushdb)
        .on(Scope::Flush)
        .acl_categories(&["keyspace", "dangerous"])
        .invalidates(Invalidation::SelectedDatabase)
        .about("Empties the selected database."),
    Command::write("flushall", -1, Keys::None, database::flushall)
        .on(Scope::Flush)
        .acl_categories(&["keyspace", "dangerous"])
        .invalidates(Invalidation::AllDatabases)
        .about("Empties every database."),
    Command::container("memory", -2, object::MEMORY)
        .acl_categories(&[])
        .about("Tells what memory a key takes."),
];
