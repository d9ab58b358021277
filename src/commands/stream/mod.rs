//! The stream commands append and read entries, and share them among the consumers of a group.

mod claim;
mod follow;
mod group;
mod group_update;
mod id;
mod info;
mod options;
mod pending;
mod progress;
mod read;

mod write;

use super::{Command, Keys, KeyspaceEvent, Rights};

pub static COMMANDS: &[Command] = &[
    Command::grow("xadd", -5, Keys::FIRST, write::xadd)
        .fast()
        .blind()
        .about("Adds an entry at the end of a stream."),
    Command::write("xdel", -3, Keys::FIRST, write::xdel)
        .fast()
        .blind()
        .about("Removes entries of a stream by their ids."),
    Command::write("xtrim", -4, Keys::FIRST, write::xtrim)
        .blind()
        .about("Removes the oldest entries of a stream."),
    Command::read("xlen", 2, Keys::FIRST, read::xlen)
        .fast()
        .about("Counts the entries of a stream."),
    Command::read("xrange", -4, Keys::FIRST, read::xrange)
        .about("Returns the entries in a range of ids, oldest first."),
    Command::read("xrevrange", -4, Keys::FIRST, read::xrevrange)
        .about("Returns the entries in a range of ids, newest first."),
    Command::grow("xsetid", -3, Keys::FIRST, write::xsetid)
        .fast()
        .blind()
        .edit_event(KeyspaceEvent::stream("xsetid"))
        .about("Raises the last id of a stream, and sets its counters."),
    Command::read("xread", -4, Keys::Streams, follow::xread)
        .blocking()
        .about("Returns the entries after given ids of streams, and can wait for some."),
    Command::write("xreadgroup", -7, Keys::Streams, follow::xreadgroup)
        .blocking()
        .needs(Rights::READ, Rights::READ)
        .about("Delivers new or pending entries to a consumer of a group, and can wait for some."),
    Command::write("xack", -4, Keys::FIRST, pending::xack)
        .fast()
        .blind()
        .about("Acknowledges pending entries of a group."),
    Command::read("xpending", -3, Keys::FIRST, pending::xpending)
        .about("Sums up or lists the pending entries of a group."),
    Command::write("xclaim", -6, Keys::FIRST, claim::xclaim)
        .fast()
        .about("Hands the named pending entries to a consumer."),
    Command::write("xautoclaim", -6, Keys::FIRST, claim::xautoclaim)
        .fast()
        .about("Hands the next pending entries that have lain idle to a consumer."),
    Command::container("xgroup", -2, XGROUP).about("Manages consumer groups and their consumers."),
    Command::container("xinfo", -2, XINFO)
        .about("Describes a stream, its groups or their consumers."),
];

static XGROUP: &[Command] = &[
    Command::grow("xgroup|create", -5, Keys::SECOND, group::create)
        .blind()
        .edit_event(KeyspaceEvent::stream("xgroup-create"))
        .about("Creates a group that reads the entries after an id."),
    Command::write("xgroup|setid", -5, Keys::SECOND, group::setid)
        .blind()
        .edit_event(KeyspaceEvent::stream("xgroup-setid"))
        .about("Makes a group read the entries after an id."),
    Command::write("xgroup|destroy", 4, Keys::SECOND, group::destroy)
        .blind()
        .edit_event(KeyspaceEvent::stream("xgroup-destroy"))
        .about("Removes a group, with its consumers and pending entries."),
    Command::grow(
        "xgroup|createconsumer",
        5,
        Keys::SECOND,
        group::create_consumer,
    )
    .blind()
    .about("Adds a consumer to a group."),
    Command::write(
        "xgroup|delconsumer",
        5,
        Keys::SECOND,
        group::delete_consumer,
    )
    .blind()
    .edit_event(KeyspaceEvent::stream("xgroup-delconsumer"))
    .about("Removes a consumer, with its pending entries."),
    Command::help("xgroup|help", 2),
];

static XINFO: &[Command] = &[
    Command::read("xinfo|stream", -3, Keys::SECOND, info::stream)
        .about("Describes a stream, or with FULL its entries and groups too."),
    Command::read("xinfo|groups", 3, Keys::SECOND, info::groups)
        .about("Describes the groups of a stream."),
    Command::read("xinfo|consumers", 4, Keys::SECOND, info::consumers)
        .about("Describes the consumers of a group."),
    Command::help("xinfo|help", 2),
];
