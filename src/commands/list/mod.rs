//! The list commands work at the ends of a list (`ends`), or reach into it (`middle`).

mod ends;
mod middle;

use super::{Command, EventOrder, Keys, KeyspaceEvent};
use crate::record::End;

pub static COMMANDS: &[Command] = &[
    Command::grow("lpush", -3, Keys::FIRST, ends::lpush)
        .fast()
        .blind()
        .about("Adds items at the head of a list."),
    Command::grow("rpush", -3, Keys::FIRST, ends::rpush)
        .fast()
        .blind()
        .about("Adds items at the tail of a list."),
    Command::grow("lpushx", -3, Keys::FIRST, ends::lpushx)
        .fast()
        .blind()
        .about("Adds items at the head of a list, if the list exists."),
    Command::grow("rpushx", -3, Keys::FIRST, ends::rpushx)
        .fast()
        .blind()
        .about("Adds items at the tail of a list, if the list exists."),
    Command::grow("lpushcap", -4, Keys::FIRST, |tx, args| {
        ends::push_capped(tx, args, End::Head)
    })
    .removal_event(KeyspaceEvent::list("ltrim"))
    .about("Adds items at the head of a list, and drops from its tail what is over a cap."),
    Command::grow("rpushcap", -4, Keys::FIRST, |tx, args| {
        ends::push_capped(tx, args, End::Tail)
    })
    .removal_event(KeyspaceEvent::list("ltrim"))
    .about("Adds items at the tail of a list, and drops from its head what is over a cap."),
    Command::write("lpop", -2, Keys::FIRST, ends::lpop)
        .fast()
        .removal_event(KeyspaceEvent::list("lpop"))
        .about("Takes items from the head of a list."),
    Command::write("rpop", -2, Keys::FIRST, ends::rpop)
        .fast()
        .removal_event(KeyspaceEvent::list("rpop"))
        .about("Takes items from the tail of a list."),
    Command::write("lmpop", -4, Keys::Counted { count_at: 1 }, ends::lmpop)
        .removal_event_by(|request| ends::multi_pop_event(request, 1))
        .about("Takes items from the first of several lists that exists."),
    Command::grow("lmove", 5, Keys::FIRST_TWO, ends::lmove)
        .moves()
        .removal_event_by(ends::lmove_event)
        .event_order(EventOrder::RemovalLast)
        .about("Moves an item from an end of one list to an end of another."),
    Command::grow("rpoplpush", 3, Keys::FIRST_TWO, ends::rpoplpush)
        .moves()
        .removal_event(KeyspaceEvent::list("rpop"))
        .event_order(EventOrder::RemovalLast)
        .about("Moves an item from the tail of one list to the head of another."),
    Command::write("blpop", -3, Keys::ALL_BUT_LAST, |tx, args| {
        ends::wait_and_pop(tx, args, End::Head)
    })
    .blocking()
    .removal_event(KeyspaceEvent::list("lpop"))
    .about("Takes an item from the head of the first of several lists, waiting for one."),
    Command::write("brpop", -3, Keys::ALL_BUT_LAST, |tx, args| {
        ends::wait_and_pop(tx, args, End::Tail)
    })
    .blocking()
    .removal_event(KeyspaceEvent::list("rpop"))
    .about("Takes an item from the tail of the first of several lists, waiting for one."),
    Command::write(
        "blmpop",
        -5,
        Keys::OnlyCounted { count_at: 2 },
        ends::blmpop,
    )
    .blocking()
    .removal_event_by(|request| ends::multi_pop_event(request, 2))
    .about("Does what LMPOP does, waiting for an item."),
    Command::grow("blmove", 6, Keys::FIRST_TWO, ends::lmove)
        .blocking()
        .moves()
        .removal_event_by(ends::lmove_event)
        .event_order(EventOrder::RemovalLast)
        .about("Does what LMOVE does, waiting for an item."),
    Command::grow("brpoplpush", 4, Keys::FIRST_TWO, ends::rpoplpush)
        .blocking()
        .moves()
        .removal_event(KeyspaceEvent::list("rpop"))
        .event_order(EventOrder::RemovalLast)
        .about("Does what RPOPLPUSH does, waiting for an item."),
    Command::write("ltrim", 4, Keys::FIRST, ends::ltrim)
        .blind()
        .removal_event(KeyspaceEvent::list("ltrim"))
        .about("Cuts a list down to a range of indexes."),
    Command::read("llen", 2, Keys::FIRST, middle::llen)
        .fast()
        .about("Counts the items of a list."),
    Command::read("lindex", 3, Keys::FIRST, middle::lindex).about("Returns the item at an index."),
    Command::read("lrange", 4, Keys::FIRST, middle::lrange)
        .about("Returns the items in a range of indexes."),
    Command::read("lpos", -3, Keys::FIRST, middle::lpos)
        .about("Finds the indexes at which an item occurs."),
    Command::grow("lset", 4, Keys::FIRST, middle::lset)
        .blind()
        .about("Replaces the item at an index."),
    Command::grow("linsert", 5, Keys::FIRST, middle::linsert)
        .blind()
        .about("Adds an item before or after the first occurrence of another."),
    Command::write("lrem", 4, Keys::FIRST, middle::lrem)
        .blind()
        .removal_event(KeyspaceEvent::list("lrem"))
        .about("Removes occurrences of an item."),
];
