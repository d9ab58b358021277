//! A point on the globe is stored as a sorted set's score.
//!
//! A score interleaves 26 bits of latitude with 26 of longitude, so the scores of one cell of any
//! grid of halvings form one range. The constants are those of Redis, so that scores agree.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

const LATITUDE_MAX: f64 = 85.051_128_78;
const LONGITUDE_MAX: f64 = 180.0;
const EARTH_RADIUS_METRES: f64 = 6_372_797.560_856;
const AXIS_BITS: u32 = 26;
const AXIS_CELLS: f64 = (1 << AXIS_BITS) as f64;

/// A position on the globe, in degrees.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

fn cell_of(degrees: f64, max: f64) -> f64 {
    (degrees + max) / (2.0 * max) * AXIS_CELLS
}

fn middle_of(cell: u64, max: f64) -> f64 {
    let edge = |cell: u64| -max + cell as f64 / AXIS_CELLS * (2.0 * max);
    ((edge(cell) + edge(cell + 1)) / 2.0).clamp(-max, max)
}

fn interleave(column: u64, row: u64) -> u64 {
    let spread = |cell: u64| (0..32).fold(0, |all, bit| all | (cell >> bit & 1) << (2 * bit));
    spread(column) << 1 | spread(row)
}

impl Point {
    pub fn is_valid(self) -> bool {
        self.longitude.abs() <= LONGITUDE_MAX && self.latitude.abs() <= LATITUDE_MAX
    }

    fn bits(self, latitude_max: f64) -> u64 {
        let column = cell_of(self.longitude, LONGITUDE_MAX);
        interleave(column as u64, cell_of(self.latitude, latitude_max) as u64)
    }

    pub fn score(self) -> f64 {
        self.bits(LATITUDE_MAX) as f64
    }

    pub fn of_score(score: f64) -> Self {
        let gather = |bits: u64| (0..32).fold(0, |cell, bit| cell | (bits >> (2 * bit) & 1) << bit);
        Self {
            longitude: middle_of(gather(score as u64 >> 1), LONGITUDE_MAX),
            latitude: middle_of(gather(score as u64), LATITUDE_MAX),
        }
    }

    /// Returns the standard geohash, whose latitudes reach the poles. No bits are left for the last
    /// character, so it is always `0`.
    pub fn geohash(self) -> [u8; 11] {
        let bits = self.bits(90.0);
        std::array::from_fn(|index| {
            let digit = (47_usize.checked_sub(5 * index)).map_or(0, |shift| bits >> shift & 31);
            b"0123456789bcdefghjkmnpqrstuvwxyz"[digit as usize]
        })
    }

    /// Returns the distance to `other` along a great circle.
    pub fn metres_to(self, other: Self) -> f64 {
        let from = self.latitude.to_radians();
        let to = other.latitude.to_radians();
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return EARTH_RADIUS_METRES * (to - from).abs();
        }
        let along = ((to - from) / 2.0).sin();
        let haversine = along * along + from.cos() * to.cos() * across * across;
        2.0 * EARTH_RADIUS_METRES * haversine.sqrt().min(1.0).asin()
    }

    /// Returns a few disjoint ranges that hold the score of every point which is within `north`
    /// metres to the north or south, and within `east` metres to the east or west.
    pub fn covering_scores(self, east: f64, north: f64) -> Vec<Range<f64>> {
        let rise = (north / EARTH_RADIUS_METRES).to_degrees();
        let narrowest = (self.latitude.abs() + rise)
            .min(LATITUDE_MAX)
            .to_radians()
            .cos();
        let sine = (east / EARTH_RADIUS_METRES / 2.0).min(FRAC_PI_2).sin() / narrowest;
        let reach = (2.0 * sine.min(1.0).asin()).to_degrees();
        // One extra cell on each side makes up for rounding.
        let cells = |low: f64, high: f64, max| {
            [
                cell_of(low, max).floor() as i64 - 1,
                cell_of(high, max) as i64 + 1,
            ]
        };
        let columns = cells(
            self.longitude - reach,
            self.longitude + reach,
            LONGITUDE_MAX,
        );
        let south = (self.latitude - rise).max(-LATITUDE_MAX);
        let rows = cells(
            south,
            (self.latitude + rise).min(LATITUDE_MAX),
            LATITUDE_MAX,
        );

        let widest = (columns[1] - columns[0]).max(rows[1] - rows[0]);
        let shift = (widest.ilog2() - 1).min(AXIS_BITS);
        let coarse = |[low, high]: [i64; 2]| {
            (low >> shift..=high >> shift)
                .map(|cell| cell.rem_euclid(1 << (AXIS_BITS - shift)) as u64)
        };
        let all =
            coarse(columns).flat_map(|column| coarse(rows).map(move |row| interleave(column, row)));
        let mut all = Vec::from_iter(all);
        all.sort_unstable();
        all.dedup();
        let start = |cell: u64| (cell << (2 * shift)) as f64;
        // A point on the very edge of the map lies one cell past it.
        let on_the_edge = AXIS_CELLS * AXIS_CELLS..4.0 * AXIS_CELLS * AXIS_CELLS;
        let ranges = all.into_iter().map(|cell| start(cell)..start(cell + 1));
        ranges.chain([on_the_edge]).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn points() -> impl Strategy<Value = Point> {
        let degrees = |max: f64| prop_oneof![8 => -max..=max, 1 => Just(max), 1 => Just(-max)];
        (degrees(LONGITUDE_MAX), degrees(LATITUDE_MAX)).prop_map(|(longitude, latitude)| Point {
            longitude,
            latitude,
        })
    }

    proptest! {
        #[test]
        fn a_point_within_reach_is_in_exactly_one_range(centre in points(), far in points(), closeness in 0..24) {
            let toward = |from: f64, to: f64| from + (to - from) / f64::from(1 << closeness);
            let longitude = toward(centre.longitude, far.longitude);
            let score = Point { longitude, latitude: toward(centre.latitude, far.latitude) }.score();
            let metres = centre.metres_to(Point::of_score(score));
            let ranges = centre.covering_scores(metres, metres);
            prop_assert!(ranges.len() <= 26);
            prop_assert_eq!(ranges.iter().filter(|range| range.contains(&score)).count(), 1);
        }
    }
}
