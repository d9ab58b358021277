//! The command table says where each command has its keys, so that a request can be routed and
//! checked before it runs.

use super::{CommandError, Result};
use crate::resp::{Request, parse_i64};
use crate::routing::hash_slot;

/// Which words of a request are keys. The command's name is word 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// Every `step`th word from `first` to `last` is a key. A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// Word `count_at` says how many keys follow it. The words between the command's name and the
    /// count are keys too.
    Counted {
        count_at: u8,
    },
    /// Word `count_at` says how many keys follow it. No word before the count is a key.
    OnlyCounted {
        count_at: u8,
    },
    /// Word 1 is a key. So is the word after the last occurrence of any of `keywords`, which are
    /// searched for from word `from` on.
    FirstAndAfter {
        keywords: &'static [&'static str],
        from: u8,
    },
    /// The first half of the words after `STREAMS` are keys.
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

    /// Returns the keys in `request`. An invalid count yields no keys, and the handler will refuse
    /// it.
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

    /// Returns the first key's position, the exclusive end, the step, and one position in between
    /// that is not a key (0 if there is no such position).
    fn positions(self, request: Request) -> (usize, usize, usize, usize) {
        match self {
            Self::None => (0, 0, 1, 0),
            Self::Range { first, last, step } => {
                let origin = if last < 0 { request.len() } else { 0 };
                let end = origin.saturating_add_signed(last.into()) + 1;
                (first.into(), end, step.into(), 0)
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
                let has_keys_before_count = matches!(self, Self::Counted { .. });
                let first = if has_keys_before_count { 1 } else { at };
                let end = if is_valid { at + 1 + count as usize } else { 0 };
                (first, end, 1, at)
            }
        }
    }
}

/// Returns the slot that all `keys` share, or `None` if there are no keys. Fails with `CROSSSLOT`
/// if their slots differ.
#[inline]
pub fn one_slot<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Result<Option<u16>> {
    common_slot(keys.map(hash_slot))
}

/// Returns the value that all `slots` have, or `None` if there are no slots. Fails with `CROSSSLOT`
/// if they differ.
#[inline]
pub fn common_slot(mut slots: impl Iterator<Item = u16>) -> Result<Option<u16>> {
    let first = slots.next();
    if slots.all(|slot| Some(slot) == first) {
        Ok(first)
    } else {
        Err(CommandError::CROSS_SLOT)
    }
}

/// Returns the position after the last of `keywords`. The search skips the patterns of `SORT` as
/// the handler does, because a pattern can be spelled `STORE` too.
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

/// Returns the position after `STREAMS`. The search skips the options as the handler does, because
/// a group can be called `STREAMS` too.
fn word_after_streams(request: Request) -> usize {
    let mut position = 1;
    while let Some(word) = request.get(position) {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        if is("STREAMS") {
            return position + 1;
        }
        position += if is("GROUP") { 3 } else { 1 };
    }
    request.len()
}
