//! The set commands work on the members of one set (`members`), or combine sets (`algebra`).

mod algebra;
mod members;

use super::{Command, Keys, KeyspaceEvent};

pub static COMMANDS: &[Command] = &[
    Command::grow("sadd", -3, Keys::FIRST, members::sadd)
        .element(2)
        .fast()
        .blind()
        .about("Adds members to a set."),
    Command::write("srem", -3, Keys::FIRST, members::srem)
        .element(2)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::set("srem"))
        .about("Removes members from a set."),
    Command::write("smove", 4, Keys::FIRST_TWO, members::smove)
        .fast()
        .moves()
        .removal_event(KeyspaceEvent::set("srem"))
        .about("Moves a member from one set to another."),
    Command::write("spop", -2, Keys::FIRST, members::spop)
        .fast()
        .removal_event(KeyspaceEvent::set("spop"))
        .about("Takes random members from a set."),
    Command::read("srandmember", -2, Keys::FIRST, members::srandmember)
        .about("Returns random members of a set."),
    Command::read("scard", 2, Keys::FIRST, members::scard)
        .fast()
        .about("Counts the members of a set."),
    Command::read("sismember", 3, Keys::FIRST, members::sismember)
        .element(2)
        .fast()
        .about("Says whether a set has a member."),
    Command::read("smismember", -3, Keys::FIRST, members::smismember)
        .element(2)
        .fast()
        .about("Says which of several members a set has."),
    Command::read("sscan", -3, Keys::FIRST, members::sscan)
        .about("Returns the members of a set, a page at a time."),
    // The intersection of one set is that set.
    Command::read("smembers", 2, Keys::FIRST, algebra::sinter)
        .about("Returns all members of a set, sorted by bytes."),
    Command::read("sinter", -2, Keys::ALL, algebra::sinter)
        .about("Returns the members that all the sets have, sorted by bytes."),
    Command::read("sunion", -2, Keys::ALL, algebra::sunion)
        .about("Returns the members that any of the sets has, sorted by bytes."),
    Command::read("sdiff", -2, Keys::ALL, algebra::sdiff)
        .about("Returns the members that only the first set has, sorted by bytes."),
    Command::read(
        "sintercard",
        -3,
        Keys::Counted { count_at: 1 },
        algebra::sintercard,
    )
    .about("Counts the members that all the sets have."),
    Command::grow("sinterstore", -3, Keys::ALL, algebra::sinterstore)
        .stores()
        .edit_event(KeyspaceEvent::set("sinterstore"))
        .about("Stores the members that all the sets have."),
    Command::grow("sunionstore", -3, Keys::ALL, algebra::sunionstore)
        .stores()
        .edit_event(KeyspaceEvent::set("sunionstore"))
        .about("Stores the members that any of the sets has."),
    Command::grow("sdiffstore", -3, Keys::ALL, algebra::sdiffstore)
        .stores()
        .edit_event(KeyspaceEvent::set("sdiffstore"))
        .about("Stores the members that only the first set has."),
];
