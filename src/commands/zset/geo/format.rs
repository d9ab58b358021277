//! The geo commands read points and units from requests, and write points and distances to replies.

use super::sphere::Point;
use crate::commands::{Args, CommandError, Result};
use crate::resp::{Reply, parse_f64};

pub fn parse_point(args: &mut Args) -> Result<Point> {
    let mut degrees = || parse_f64(args.bytes()?).ok_or(CommandError::NOT_A_FLOAT);
    let longitude = degrees()?;
    let latitude = degrees()?;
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

/// Takes a unit of length, and returns the number of metres in it.
pub fn parse_unit(args: &mut Args) -> Result<f64> {
    let unit = args.one_of(&[("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)]);
    unit.ok_or(CommandError::fixed(
        "ERR unsupported unit provided. please use M, KM, FT, MI",
    ))
}

pub fn reply_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

pub fn reply_distance(reply: &mut Reply, distance: f64) {
    reply.bulk(format!("{distance:.4}"));
}
