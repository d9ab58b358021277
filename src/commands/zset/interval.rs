//! An interval of ranks, scores or members resolves to a range of ranks in a sorted set.

use std::ops::Range;

use crate::commands::args::index_range;
use crate::commands::{CommandError, Result};
use crate::resp::{parse_f64, parse_i64};
use crate::store::zset::{Direction, Zset};

/// What the two ends of a range are compared with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangeBy {
    Rank,
    Score,
    /// The ends are compared with the members' bytes, which presumes that all scores are equal.
    Member,
}

/// The two ends of a range, as a command has stated them.
pub enum Interval<'a> {
    Ranks(i64, i64, Direction),
    Scores(Cut<f64>, Cut<f64>),
    Members(Cut<&'a [u8]>, Cut<&'a [u8]>),
}

/// A point between values. `[a` as a lower end and `(a` as an upper one are the same cut.
#[derive(Clone, Copy)]
pub enum Cut<T> {
    BeforeAll,
    Before(T),
    After(T),
    AfterAll,
}

impl<T: PartialOrd> Cut<T> {
    fn at(value: T, is_upper: bool, is_inclusive: bool) -> Self {
        if is_upper == is_inclusive {
            Self::After(value)
        } else {
            Self::Before(value)
        }
    }

    /// Returns whether the cut lies after `value`.
    fn follows(self, value: T) -> bool {
        match self {
            Self::BeforeAll => false,
            Self::Before(limit) => value < limit,
            Self::After(limit) => value <= limit,
            Self::AfterAll => true,
        }
    }
}

impl<'a> Interval<'a> {
    /// Parses a range that runs from `start` to `stop` in `direction`.
    pub fn parse(
        by: RangeBy,
        start: &'a [u8],
        stop: &'a [u8],
        direction: Direction,
    ) -> Result<Self> {
        let (min, max) = match direction {
            Direction::Ascending => (start, stop),
            Direction::Descending => (stop, start),
        };
        let index = |word| parse_i64(word).ok_or(CommandError::NOT_AN_INTEGER);
        Ok(match by {
            RangeBy::Rank => Self::Ranks(index(start)?, index(stop)?, direction),
            RangeBy::Score => Self::Scores(score_cut(min, false)?, score_cut(max, true)?),
            RangeBy::Member => Self::Members(member_cut(min, false)?, member_cut(max, true)?),
        })
    }

    /// Returns the ranks in the interval, counted from the lowest member.
    pub fn ranks(self, zset: Zset) -> Range<usize> {
        let [start, end] = match self {
            Self::Ranks(start, stop, direction) => {
                let len = zset.len();
                return part_of(0..len, index_range(start, stop, len), direction);
            }
            Self::Scores(min, max) => {
                [min, max].map(|cut| zset.count_by_score(|score| cut.follows(score)))
            }
            Self::Members(min, max) => {
                [min, max].map(|cut| zset.count_by_member(|member| cut.follows(member)))
            }
        };
        start..end.max(start)
    }
}

/// Returns the part of `ranks` that lies at `positions` when `ranks` is walked in `direction`.
pub fn part_of(ranks: Range<usize>, positions: Range<usize>, direction: Direction) -> Range<usize> {
    let [near, far] = [positions.start, positions.end].map(|at| at.min(ranks.len()));
    match direction {
        Direction::Ascending => ranks.start + near..ranks.start + far,
        Direction::Descending => ranks.end - far..ranks.end - near,
    }
}

fn score_cut(word: &[u8], is_upper: bool) -> Result<Cut<f64>> {
    let exclusive = word.strip_prefix(b"(");
    let score = parse_limit(exclusive.unwrap_or(word))
        .ok_or(CommandError::fixed("ERR min or max is not a float"))?;
    Ok(Cut::at(score, is_upper, exclusive.is_none()))
}

/// Parses an end of a range of scores. Redis is laxer here than with a score: it reads an empty
/// word as 0, skips leading space, and rounds a number that a double cannot hold.
fn parse_limit(text: &[u8]) -> Option<f64> {
    if text.is_empty() {
        return Some(0.0);
    }
    let text = text.trim_ascii_start();
    let rounded = || str::from_utf8(text).ok()?.parse::<f64>().ok();
    parse_f64(text).or_else(|| rounded().filter(|limit| !limit.is_nan()))
}

fn member_cut(word: &[u8], is_upper: bool) -> Result<Cut<&[u8]>> {
    match word {
        b"-" => Ok(Cut::BeforeAll),
        b"+" => Ok(Cut::AfterAll),
        [b'[', member @ ..] => Ok(Cut::at(member, is_upper, true)),
        [b'(', member @ ..] => Ok(Cut::at(member, is_upper, false)),
        _ => Err(CommandError::fixed(
            "ERR min or max not valid string range item",
        )),
    }
}
