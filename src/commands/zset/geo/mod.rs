//! The geo commands work on sorted sets whose scores encode points on the globe.

mod format;
mod search;
mod sphere;

use self::format::{parse_point, parse_unit, reply_distance, reply_point};
use self::search::SearchForm;
use self::sphere::Point;
use super::add::{AddFlags, add_members};
use super::lookup::zset_or_empty;
use crate::commands::{Args, Command, CommandError, Keys, KeyspaceEvent, Result, Txn};
use crate::resp::Reply;

const STORE: &[&str] = &["STORE", "STOREDIST"];
const AROUND_POINT_KEYS: Keys = Keys::FirstAndAfter {
    keywords: STORE,
    from: 6,
};
const AROUND_MEMBER_KEYS: Keys = Keys::FirstAndAfter {
    keywords: STORE,
    from: 5,
};

pub static COMMANDS: &[Command] = &[
    Command::grow("geoadd", -5, Keys::FIRST, geoadd)
        .blind()
        .about("Adds members at their places."),
    Command::read("geopos", -2, Keys::FIRST, geopos).about("Returns the places of members."),
    Command::read("geohash", -2, Keys::FIRST, geohash).about("Returns the geohashes of members."),
    Command::read("geodist", -4, Keys::FIRST, geodist)
        .about("Returns the distance between two members."),
    Command::read("geosearch", -7, Keys::FIRST, |tx, args| {
        search::search(tx, args, SearchForm::Search, false)
    })
    .about("Returns the members within a circle or a box."),
    Command::grow("geosearchstore", -8, Keys::FIRST_TWO, |tx, args| {
        search::search(tx, args, SearchForm::Search, true)
    })
    .stores()
    .edit_event(KeyspaceEvent::zset("geosearchstore"))
    .about("Stores the members within a circle or a box."),
    Command::grow("georadius", -6, AROUND_POINT_KEYS, |tx, args| {
        search::search(tx, args, SearchForm::AroundPoint, true)
    })
    .copies()
    .edit_event(KeyspaceEvent::zset("georadiusstore"))
    .about("Returns or stores the members within a distance of a place."),
    Command::read("georadius_ro", -6, Keys::FIRST, |tx, args| {
        search::search(tx, args, SearchForm::AroundPoint, false)
    })
    .about("Returns the members within a distance of a place."),
    Command::grow("georadiusbymember", -5, AROUND_MEMBER_KEYS, |tx, args| {
        search::search(tx, args, SearchForm::AroundMember, true)
    })
    .copies()
    .edit_event(KeyspaceEvent::zset("georadiusstore"))
    .about("Returns or stores the members within a distance of a member."),
    Command::read("georadiusbymember_ro", -5, Keys::FIRST, |tx, args| {
        search::search(tx, args, SearchForm::AroundMember, false)
    })
    .about("Returns the members within a distance of a member."),
];

fn geoadd(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut options = AddFlags::empty();
    let keywords = [
        ("NX", AddFlags::NX),
        ("XX", AddFlags::XX),
        ("CH", AddFlags::CH),
    ];
    while let Some(option) = args.one_of(&keywords) {
        options |= option;
    }
    if args.is_empty()
        || !args.len().is_multiple_of(3)
        || options.contains(AddFlags::NX | AddFlags::XX)
    {
        return Err(CommandError::SYNTAX);
    }
    let members = (0..args.len() / 3).map(|_| Ok((parse_point(&mut args)?.score(), args.bytes()?)));
    add_members(tx, key, members.collect::<Result<_>>()?, options)
}

fn for_each_point(tx: &mut Txn, mut args: Args, write: fn(&mut Reply, Option<Point>)) -> Result {
    let zset = zset_or_empty(tx, args.bytes()?)?;
    tx.reply.array(args.len());
    for member in args {
        write(tx.reply, zset.score(member).map(Point::of_score));
    }
    Ok(())
}

fn geopos(tx: &mut Txn, args: Args) -> Result {
    for_each_point(tx, args, |reply, point| match point {
        Some(point) => reply_point(reply, point),
        None => reply.null_array(),
    })
}

fn geohash(tx: &mut Txn, args: Args) -> Result {
    for_each_point(tx, args, |reply, point| {
        reply.bulk_or_null(point.map(Point::geohash))
    })
}

fn geodist(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let from = args.bytes()?;
    let to = args.bytes()?;
    let unit = args.optional_count(parse_unit)?.unwrap_or(1.0);
    let zset = zset_or_empty(tx, key)?;
    let point = |member| zset.score(member).map(Point::of_score);
    match point(from).zip(point(to)) {
        Some((from, to)) => reply_distance(tx.reply, from.metres_to(to) / unit),
        None => tx.reply.null(),
    }
    Ok(())
}
