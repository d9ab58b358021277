//! Sorted sets whose scores are places.

mod search;
mod sphere;

use self::search::Form;
use self::sphere::Point;
use super::add::{Options, add_members};
use super::zset_or_empty;
use crate::commands::{Args, Command, CommandError, Keys, Result, Txn};
use crate::resp::{Reply, parse_f64};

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
        search::search(tx, args, Form::Search, false)
    })
    .about("Returns the members within a circle or a box."),
    Command::grow("geosearchstore", -8, Keys::FIRST_TWO, |tx, args| {
        search::search(tx, args, Form::Search, true)
    })
    .stores()
    .about("Stores the members within a circle or a box."),
    Command::grow("georadius", -6, AROUND_POINT_KEYS, |tx, args| {
        search::search(tx, args, Form::AroundPoint, true)
    })
    .copies()
    .about("Returns or stores the members within a distance of a place."),
    Command::read("georadius_ro", -6, Keys::FIRST, |tx, args| {
        search::search(tx, args, Form::AroundPoint, false)
    })
    .about("Returns the members within a distance of a place."),
    Command::grow("georadiusbymember", -5, AROUND_MEMBER_KEYS, |tx, args| {
        search::search(tx, args, Form::AroundMember, true)
    })
    .copies()
    .about("Returns or stores the members within a distance of a member."),
    Command::read("georadiusbymember_ro", -5, Keys::FIRST, |tx, args| {
        search::search(tx, args, Form::AroundMember, false)
    })
    .about("Returns the members within a distance of a member."),
];

fn parse_point(args: &mut Args) -> Result<Point> {
    let mut degrees = || parse_f64(args.bytes()?).ok_or(CommandError::NOT_A_FLOAT);
    let (longitude, latitude) = (degrees()?, degrees()?);
    let point = Point {
        longitude,
        latitude,
    };
    point.is_valid().then_some(point).ok_or_else(|| {
        CommandError::new(format!(
            "ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
        ))
    })
}

/// Gives the metres in one.
fn parse_unit(args: &mut Args) -> Result<f64> {
    let unit = args.one_of(&[("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)]);
    unit.ok_or(CommandError::fixed(
        "ERR unsupported unit provided. please use M, KM, FT, MI",
    ))
}

fn reply_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

fn reply_distance(reply: &mut Reply, distance: f64) {
    reply.bulk(format!("{distance:.4}"));
}

fn geoadd(tx: &mut Txn, mut args: Args) -> Result {
    let (key, mut options) = (args.bytes()?, Options::empty());
    let keywords = [
        ("NX", Options::NX),
        ("XX", Options::XX),
        ("CH", Options::CH),
    ];
    while let Some(option) = args.one_of(&keywords) {
        options |= option;
    }
    if args.is_empty()
        || !args.len().is_multiple_of(3)
        || options.contains(Options::NX | Options::XX)
    {
        return Err(CommandError::SYNTAX);
    }
    let members = (0..args.len() / 3).map(|_| Ok((parse_point(&mut args)?.score(), args.bytes()?)));
    add_members(tx, key, members.collect::<Result<_>>()?, options)
}

fn for_each_point(tx: &mut Txn, mut args: Args, write: fn(&mut Reply, Option<Point>)) -> Result {
    let zset = zset_or_empty(tx, args.bytes()?)?;
    tx.reply.array(args.len());
    args.for_each(|member| write(tx.reply, zset.score(member).map(Point::of_score)));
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
    let (key, from, to) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let unit = args.optional_count(parse_unit)?.unwrap_or(1.0);
    let zset = zset_or_empty(tx, key)?;
    let point = |member| zset.score(member).map(Point::of_score);
    match point(from).zip(point(to)) {
        Some((from, to)) => reply_distance(tx.reply, from.metres_to(to) / unit),
        None => tx.reply.null(),
    }
    Ok(())
}
