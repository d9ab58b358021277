//! The sorted set commands keep members in the order of their scores. The geo commands build on
//! them.

mod add;
mod combine;
mod due;
pub mod geo;
mod interval;
mod lookup;
mod outcome;
mod range;
mod read;
mod remove;

use self::combine::CombineOperation::{Difference, Intersection, Union};
use self::interval::RangeBy;
use super::{Command, EventOrder, Keys, KeyspaceEvent};
use crate::store::zset::Direction::{Ascending, Descending};

const SOURCES: Keys = Keys::Counted { count_at: 1 };
const DESTINATION_AND_SOURCES: Keys = Keys::Counted { count_at: 2 };

pub static COMMANDS: &[Command] = &[
    Command::grow("zadd", -4, Keys::FIRST, add::zadd)
        .element(3)
        .fast()
        .blind()
        .reads_keys_if(add::has_incr_option)
        .edit_event_by(add::zadd_event)
        .about("Adds members to a sorted set, or changes their scores."),
    Command::grow("zincrby", 4, Keys::FIRST, add::zincrby)
        .element(3)
        .fast()
        .edit_event(KeyspaceEvent::zset("zincr"))
        .about("Adds to a member's score."),
    Command::read("zcard", 2, Keys::FIRST, read::zcard)
        .fast()
        .about("Counts a sorted set's members."),
    Command::read("zscore", 3, Keys::FIRST, read::zscore)
        .element(2)
        .fast()
        .about("Returns a member's score."),
    Command::read("zmscore", -3, Keys::FIRST, read::zmscore)
        .fast()
        .about("Returns the scores of several members."),
    Command::read("zrank", -3, Keys::FIRST, |tx, args| {
        read::rank(tx, args, Ascending)
    })
    .element(2)
    .fast()
    .about("Returns a member's position, from the lowest score."),
    Command::read("zrevrank", -3, Keys::FIRST, |tx, args| {
        read::rank(tx, args, Descending)
    })
    .element(2)
    .fast()
    .about("Returns a member's position, from the highest score."),
    Command::read("zcount", 4, Keys::FIRST, |tx, args| {
        read::count(tx, args, RangeBy::Score)
    })
    .fast()
    .about("Counts the members between two scores."),
    Command::read("zlexcount", 4, Keys::FIRST, |tx, args| {
        read::count(tx, args, RangeBy::Member)
    })
    .fast()
    .about("Counts the members between two strings."),
    Command::read("zrandmember", -2, Keys::FIRST, read::zrandmember)
        .about("Returns random members of a sorted set."),
    Command::read("zscan", -3, Keys::FIRST, read::zscan)
        .about("Returns a page of members and their scores."),
    Command::read("zrange", -4, Keys::FIRST, range::zrange)
        .about("Returns the members between two ranks, scores or strings."),
    Command::grow("zrangestore", -5, Keys::FIRST_TWO, range::zrangestore)
        .stores()
        .edit_event(KeyspaceEvent::zset("zrangestore"))
        .about("Stores the members between two ranks, scores or strings."),
    Command::read("zrevrange", -4, Keys::FIRST, |tx, args| {
        range::preset(tx, args, RangeBy::Rank, Descending)
    })
    .about("Returns the members between two ranks, highest first."),
    Command::read("zrangebyscore", -4, Keys::FIRST, |tx, args| {
        range::preset(tx, args, RangeBy::Score, Ascending)
    })
    .about("Returns the members between two scores."),
    Command::read("zrevrangebyscore", -4, Keys::FIRST, |tx, args| {
        range::preset(tx, args, RangeBy::Score, Descending)
    })
    .about("Returns the members between two scores, highest first."),
    Command::read("zrangebylex", -4, Keys::FIRST, |tx, args| {
        range::preset(tx, args, RangeBy::Member, Ascending)
    })
    .about("Returns the members between two strings."),
    Command::read("zrevrangebylex", -4, Keys::FIRST, |tx, args| {
        range::preset(tx, args, RangeBy::Member, Descending)
    })
    .about("Returns the members between two strings, highest first."),
    Command::write("zrem", -3, Keys::FIRST, remove::zrem)
        .element(2)
        .fast()
        .blind()
        .removal_event(KeyspaceEvent::zset("zrem"))
        .about("Removes members from a sorted set."),
    Command::write("zremrangebyrank", 4, Keys::FIRST, |tx, args| {
        remove::interval(tx, args, RangeBy::Rank)
    })
    .blind()
    .removal_event(KeyspaceEvent::zset("zremrangebyrank"))
    .about("Removes the members between two ranks."),
    Command::write("zremrangebyscore", 4, Keys::FIRST, |tx, args| {
        remove::interval(tx, args, RangeBy::Score)
    })
    .blind()
    .removal_event(KeyspaceEvent::zset("zremrangebyscore"))
    .about("Removes the members between two scores."),
    Command::write("zremrangebylex", 4, Keys::FIRST, |tx, args| {
        remove::interval(tx, args, RangeBy::Member)
    })
    .blind()
    .removal_event(KeyspaceEvent::zset("zremrangebylex"))
    .about("Removes the members between two strings."),
    Command::write("zpopmin", -2, Keys::FIRST, |tx, args| {
        remove::pop(tx, args, Ascending)
    })
    .fast()
    .removal_event(KeyspaceEvent::zset("zpopmin"))
    .about("Removes and returns the members with the lowest scores."),
    Command::write("zpopmax", -2, Keys::FIRST, |tx, args| {
        remove::pop(tx, args, Descending)
    })
    .fast()
    .removal_event(KeyspaceEvent::zset("zpopmax"))
    .about("Removes and returns the members with the highest scores."),
    Command::write("zmpop", -4, SOURCES, remove::zmpop)
        .removal_event_by(|request| remove::multi_pop_event(request, 1))
        .about("Pops from the first of several sorted sets that exists."),
    Command::write("bzpopmin", -3, Keys::ALL_BUT_LAST, |tx, args| {
        remove::wait_and_pop(tx, args, Ascending)
    })
    .fast()
    .blocking()
    .removal_event(KeyspaceEvent::zset("zpopmin"))
    .about("Takes the lowest member of the first of several sorted sets, waiting for one."),
    Command::write("bzpopmax", -3, Keys::ALL_BUT_LAST, |tx, args| {
        remove::wait_and_pop(tx, args, Descending)
    })
    .fast()
    .blocking()
    .removal_event(KeyspaceEvent::zset("zpopmax"))
    .about("Takes the highest member of the first of several sorted sets, waiting for one."),
    Command::write(
        "bzmpop",
        -5,
        Keys::OnlyCounted { count_at: 2 },
        remove::bzmpop,
    )
    .blocking()
    .removal_event_by(|request| remove::multi_pop_event(request, 2))
    .about("Does what ZMPOP does, waiting for a member."),
    Command::read("zunion", -3, SOURCES, |tx, args| {
        combine::show(tx, args, Union)
    })
    .about("Returns the members that are in any of the sorted sets."),
    Command::read("zinter", -3, SOURCES, |tx, args| {
        combine::show(tx, args, Intersection)
    })
    .about("Returns the members that are in all of the sorted sets."),
    Command::read("zdiff", -3, SOURCES, |tx, args| {
        combine::show(tx, args, Difference)
    })
    .about("Returns the members that are only in the first sorted set."),
    Command::grow("zunionstore", -4, DESTINATION_AND_SOURCES, |tx, args| {
        combine::store(tx, args, Union)
    })
    .stores()
    .edit_event(KeyspaceEvent::zset("zunionstore"))
    .about("Stores the members that are in any of the sorted sets."),
    Command::grow("zinterstore", -4, DESTINATION_AND_SOURCES, |tx, args| {
        combine::store(tx, args, Intersection)
    })
    .stores()
    .edit_event(KeyspaceEvent::zset("zinterstore"))
    .about("Stores the members that are in all of the sorted sets."),
    Command::grow("zdiffstore", -4, DESTINATION_AND_SOURCES, |tx, args| {
        combine::store(tx, args, Difference)
    })
    .stores()
    .edit_event(KeyspaceEvent::zset("zdiffstore"))
    .about("Stores the members that are only in the first sorted set."),
    Command::write("zpopbyscore", -3, Keys::FIRST, due::zpopbyscore)
        .removal_event(KeyspaceEvent::zset("zremrangebyscore"))
        .about("Takes the lowest members, as far as their scores are within bounds."),
    Command::grow("zmovedue", -4, Keys::FIRST_TWO, due::zmovedue)
        .removal_event(KeyspaceEvent::zset("zremrangebyscore"))
        .event_order(EventOrder::DeletionLast)
        .about("Moves the lowest members, up to a score, to the tail of a list."),
    Command::read("zintercard", -3, SOURCES, combine::zintercard)
        .about("Counts the members that are in all of the sorted sets."),
];
