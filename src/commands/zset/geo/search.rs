//! `GEOSEARCH` and the `GEORADIUS` family find the members within a circle or a box.

use super::format::{parse_point, parse_unit, reply_distance, reply_point};
use super::sphere::Point;
use crate::commands::zset::lookup::zset_or_empty;
use crate::commands::zset::outcome::store_members;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::{Reply, parse_f64};
use crate::store::zset::{Direction, Zset};

/// The syntax of a search command. `GEOSEARCH` takes the centre and the shape as options, and the
/// `GEORADIUS` family takes a centre and a radius as its first arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum SearchForm {
    Search,
    AroundPoint,
    AroundMember,
}

/// The area to search, in metres from the centre.
#[derive(Clone, Copy)]
enum Shape {
    Circle(f64),
    Box { east: f64, north: f64 },
}

#[derive(Default)]
struct GeoQuery<'a> {
    /// The centre, once it has been given. The inner `None` stands for a member of a missing key.
    centre: Option<Option<Point>>,
    is_around_member: bool,
    /// The shape, with the number of metres in the unit that the client used.
    shape: Option<(Shape, f64)>,
    is_descending: Option<bool>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    destination: Option<&'a [u8]>,
    stores_distance: bool,
}

struct GeoMatch<'a> {
    member: &'a [u8],
    score: f64,
    distance: f64,
}

impl Shape {
    fn parse_circle(args: &mut Args) -> Result<(Self, f64)> {
        let radius =
            parse_f64(args.bytes()?).ok_or(CommandError::fixed("ERR need numeric radius"))?;
        if radius < 0.0 {
            return Err(CommandError::fixed("ERR radius cannot be negative"));
        }
        parse_unit(args).map(|unit| (Self::Circle(radius * unit), unit))
    }

    fn parse_box(args: &mut Args) -> Result<(Self, f64)> {
        let mut side = |error| parse_f64(args.bytes()?).ok_or(CommandError::fixed(error));
        let width = side("ERR need numeric width")?;
        let height = side("ERR need numeric height")?;
        if width < 0.0 || height < 0.0 {
            return Err(CommandError::fixed(
                "ERR height or width cannot be negative",
            ));
        }
        let unit = parse_unit(args)?;
        let east = width * unit / 2.0;
        let north = height * unit / 2.0;
        Ok((Self::Box { east, north }, unit))
    }

    /// Returns the metres from `centre` to `point`, or `None` if the point lies outside the shape.
    fn distance_if_within(self, centre: Point, point: Point) -> Option<f64> {
        let metres = centre.metres_to(point);
        let corner = Point {
            longitude: centre.longitude,
            ..point
        };
        let is_within = match self {
            Self::Circle(radius) => metres <= radius,
            Self::Box { east, north } => {
                centre.metres_to(corner) <= north && point.metres_to(corner) <= east
            }
        };
        is_within.then_some(metres)
    }
}

fn member_point(zset: Zset, member: &[u8]) -> Result<Option<Point>> {
    match zset.score(member) {
        None if zset.len() > 0 => Err(CommandError::fixed(
            "ERR could not decode requested zset member",
        )),
        score => Ok(score.map(Point::of_score)),
    }
}

impl<'a> GeoQuery<'a> {
    fn take_option(
        &mut self,
        args: &mut Args<'a>,
        zset: Zset,
        form: SearchForm,
        may_store: bool,
    ) -> Result {
        let left = args.len() - 1;
        let is_search = form == SearchForm::Search;
        let has_box = matches!(self.shape, Some((Shape::Box { .. }, _)));
        let has_point = self.centre.is_some() && !self.is_around_member;
        if args.keyword("WITHDIST") {
            self.with_distance = true;
        } else if args.keyword("WITHHASH") {
            self.with_hash = true;
        } else if args.keyword("WITHCOORD") {
            self.with_point = true;
        } else if args.keyword("ANY") {
            self.takes_any = true;
        } else if let Some(is_descending) = args.one_of(&[("ASC", false), ("DESC", true)]) {
            self.is_descending = Some(is_descending);
        } else if args.keyword("COUNT") {
            let count = usize::try_from(args.i64()?).ok().filter(|count| *count > 0);
            self.count = Some(count.ok_or(CommandError::fixed("ERR COUNT must be > 0"))?);
        } else if may_store && args.keyword("STOREDIST") {
            self.stores_distance = true;
            if !is_search {
                self.destination = Some(args.bytes()?);
            }
        } else if may_store && !is_search && args.keyword("STORE") {
            self.destination = Some(args.bytes()?);
            self.stores_distance = false;
        } else if !is_search {
            return Err(CommandError::SYNTAX);
        } else if !has_point && args.keyword("FROMMEMBER") {
            self.centre = Some(member_point(zset, args.bytes()?)?);
            self.is_around_member = true;
        } else if !self.is_around_member && left >= 2 && args.keyword("FROMLONLAT") {
            self.centre = Some(Some(parse_point(args)?));
        } else if !has_box && left >= 2 && args.keyword("BYRADIUS") {
            self.shape = Some(Shape::parse_circle(args)?);
        } else if (has_box || self.shape.is_none()) && left >= 3 && args.keyword("BYBOX") {
            self.shape = Some(Shape::parse_box(args)?);
        } else {
            return Err(CommandError::SYNTAX);
        }
        Ok(())
    }

    fn extra_count(&self) -> usize {
        let extras = [self.with_distance, self.with_hash, self.with_point];
        extras.into_iter().map(usize::from).sum()
    }

    fn check(&self, form: SearchForm) -> Result {
        let name = match self.destination {
            Some(_) => "GEOSEARCHSTORE",
            None => "GEOSEARCH",
        };
        let text = if self.destination.is_some() && self.extra_count() > 0 {
            let what = if form == SearchForm::Search {
                name
            } else {
                "STORE option in GEORADIUS"
            };
            format!("{what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if self.centre.is_none() {
            format!("exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
        } else if self.shape.is_none() {
            format!("exactly one of BYRADIUS and BYBOX can be specified for {name}")
        } else if self.takes_any && self.count.is_none() {
            "the ANY argument requires COUNT argument".into()
        } else {
            return Ok(());
        };
        Err(CommandError::new(format!("ERR {text}")))
    }

    fn run<'z>(&self, zset: Zset<'z>) -> Vec<GeoMatch<'z>> {
        let Some((centre, (shape, unit))) = self.centre.flatten().zip(self.shape) else {
            return Vec::new();
        };
        let ranges = match shape {
            Shape::Circle(radius) => centre.covering_scores(radius, radius),
            Shape::Box { east, north } => centre.covering_scores(east, north),
        };
        let rank = |bound: f64| zset.count_by_score(|score| score < bound);
        let candidates = ranges.into_iter().flat_map(|scores| {
            zset.range(rank(scores.start)..rank(scores.end), Direction::Ascending)
        });
        let within = candidates.filter_map(|(score, member)| {
            let distance = shape.distance_if_within(centre, Point::of_score(score))? / unit;
            Some(GeoMatch {
                member,
                score,
                distance,
            })
        });
        let count = self.count.unwrap_or(usize::MAX);
        let mut found =
            Vec::from_iter(within.take(if self.takes_any { count } else { usize::MAX }));
        let wants_nearest = self.count.is_some() && !self.takes_any;
        match self.is_descending.or(wants_nearest.then_some(false)) {
            Some(false) => found.sort_by(|a, b| a.distance.total_cmp(&b.distance)),
            Some(true) => found.sort_by(|a, b| b.distance.total_cmp(&a.distance)),
            None => {}
        }
        found.truncate(count);
        found
    }

    fn reply(&self, found: &GeoMatch, reply: &mut Reply) {
        if self.extra_count() > 0 {
            reply.array(1 + self.extra_count());
        }
        reply.bulk(found.member);
        if self.with_distance {
            reply_distance(reply, found.distance);
        }
        if self.with_hash {
            reply.integer(found.score as i64);
        }
        if self.with_point {
            reply_point(reply, Point::of_score(found.score));
        }
    }
}

pub fn search(tx: &mut Txn, mut args: Args, form: SearchForm, may_store: bool) -> Result {
    let mut query = GeoQuery::default();
    if form == SearchForm::Search && may_store {
        query.destination = Some(args.bytes()?);
    }
    let zset = zset_or_empty(tx, args.bytes()?)?;
    if form == SearchForm::AroundMember && zset.len() == 0 {
        // As in Redis, the member and the radius are then not even read.
        args.split_off(3);
        query.centre = Some(None);
        query.shape = Some((Shape::Circle(0.0), 1.0));
    } else if form != SearchForm::Search {
        query.centre = Some(match form {
            SearchForm::AroundMember => member_point(zset, args.bytes()?)?,
            _ => Some(parse_point(&mut args)?),
        });
        query.shape = Some(Shape::parse_circle(&mut args)?);
    }
    while !args.is_empty() {
        query.take_option(&mut args, zset, form, may_store)?;
    }
    query.check(form)?;

    let found = query.run(zset);
    if let Some(key) = query.destination {
        let score = |hit: &GeoMatch| {
            if query.stores_distance {
                hit.distance
            } else {
                hit.score
            }
        };
        store_members(tx, key, found.iter().map(|hit| (score(hit), hit.member)));
    } else {
        tx.reply.array(found.len());
        for hit in &found {
            query.reply(hit, tx.reply);
        }
    }
    Ok(())
}
