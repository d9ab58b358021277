//! Finds the keys in a request.

use super::{CommandError, Result};
use crate::resp::{Request, parse_i64};
use crate::routing::hash_slot;

/// Which words of a request are keys. The command's name is word 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// Word `count_at` says how many keys follow it. The words between it and the name are keys too.
    Counted {
        count_at: u8,
    },
    /// The same, but those words are not keys.
    OnlyCounted {
        count_at: u8,
    },
    /// Word 1, and the word after the last of these keywords from word `from` on.
    FirstAndAfter {
        keywords: &'static [&'static str],
        from: u8,
    },
    /// The first half of the words after `STREAMS`.
    Streams,
}

impl Keys {
    pub const FIRST: Self = Self::Range {
        first: 1,
        last: 1,
        step: 1,
    };
    pub const SECOND: Self = Self::Range {
        first: 2,
        last: 2,
        step: 1,
    };
    pub const FIRST_TWO: Self = Self::Range {
        first: 1,
        last: 2,
        step: 1,
    };
    pub const ALL_BUT_LAST: Self = Self::Range {
        first: 1,
        last: -2,
        step: 1,
    };
    pub const ALL: Self = Self::Range {
        first: 1,
        last: -1,
        step: 1,
    };

    /// The keys in `request`. A count that is not valid gives none: the handler will refuse it.
    #[inline]
    pub fn of<'a>(self, request: Request<'a>) -> impl Iterator<Item = &'a [u8]> {
        let (mut position, end, step, skipped) = match self {
            Self::FIRST => (1, 2, 1, 0),
            _ => self.positions(request),
        };
        std::iter::from_fn(move || {
            position += usize::from(position == skipped);
            let key = request.get(position).filter(|_| position < end)?;
            position += step;
            Some(key)
        })
    }

    /// The first key's, the end, the step, and a position in between that is no key.
    fn positions(self, request: Request) -> (usize, usize, usize, usize) {
        match self {
            Self::None => (0, 0, 1, 0),
            Self::Range { first, last, step } => {
                let origin = if last < 0 { request.len() } else { 0 };
                (
                    first.into(),
                    origin.saturating_add_signed(last.into()) + 1,
                    step.into(),
                    0,
                )
            }
            Self::FirstAndAfter { keywords, from } => {
                let second = word_after(request, keywords, from.into());
                second.map_or((1, 2, 1, 0), |second| (1, second + 1, second - 1, 0))
            }
            Self::Streams => {
                let first = word_after_streams(request);
                (first, first + (request.len() - first) / 2, 1, 0)
            }
            Self::Counted { count_at } | Self::OnlyCounted { count_at } => {
                let at = usize::from(count_at);
                let count = request.get(at).and_then(parse_i64).unwrap_or(0);
                let is_valid = (1..request.len().saturating_sub(at) as i64).contains(&count);
                (
                    if matches!(self, Self::Counted { .. }) {
                        1
                    } else {
                        at
                    },
                    if is_valid { at + 1 + count as usize } else { 0 },
                    1usize,
                    at,
                )
            }
        }
    }
}

/// The slot that all `keys` share. `None` if there are no keys.
#[inline]
pub fn one_slot<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Result<Option<u16>> {
    common_slot(keys.map(hash_slot))
}

#[inline]
pub fn common_slot(mut slots: impl Iterator<Item = u16>) -> Result<Option<u16>> {
    let first = slots.next();
    match slots.all(|slot| Some(slot) == first) {
        true => Ok(first),
        false => Err(CommandError::CROSS_SLOT),
    }
}

/// It passes over the patterns of `SORT` as the handler does, since one can read `STORE` too.
#[cold]
fn word_after(request: Request, keywords: &[&str], mut position: usize) -> Option<usize> {
    let mut found = None;
    while let Some(word) = request.get(position) {
        position += 1;
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        if keywords.iter().copied().any(is) {
            found = Some(position);
            position += 1;
        } else if is("BY") || is("GET") {
            position += 1;
        }
    }
    found
}

/// It passes over the options as the handler does, since a group can be called `STREAMS` too.
fn word_after_streams(request: Request) -> usize {
    let mut position = 1;
    while let Some(word) = request.get(position) {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        match () {
            () if is("STREAMS") => return position + 1,
            () if is("GROUP") => position += 3,
            () => position += 1,
        }
    }
    request.len()
}
