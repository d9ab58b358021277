//! `SPOP`, `SRANDMEMBER`, `HRANDFIELD` and `ZRANDMEMBER` pick their random elements here.

use std::collections::HashSet;

use fastrand::Rng;

use super::{Args, CommandError, Result};

/// The most picks that a negative count may ask for.
const REPEATED_PICKS_MAX: u64 = 16 << 20;

/// Parses `count [keyword]`, where the keyword asks for each element's value or score too. Returns
/// the count, and whether the keyword is present.
pub fn count_and_pairing(mut args: Args, keyword: &str) -> Result<(i64, bool)> {
    let count = args.signed_count()?;
    let is_paired = args.keyword(keyword);
    args.finish()?;
    if is_paired && count.abs() > i64::MAX / 2 {
        return Err(CommandError::fixed("ERR value is out of range"));
    }
    Ok((count, is_paired))
}

/// An iterator over randomly picked elements. A large sample with repeats is drawn lazily, so that
/// it takes no memory beyond the reply.
pub enum Picks<T> {
    Listed(std::vec::IntoIter<T>),
    Drawn { from: Vec<T>, left: usize, rng: Rng },
}

impl<T> Default for Picks<T> {
    fn default() -> Self {
        Self::Listed(Default::default())
    }
}

impl<T: Copy> Iterator for Picks<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        match self {
            Self::Listed(picks) => picks.next(),
            Self::Drawn { from, left, rng } => {
                *left = left.checked_sub(1)?;
                Some(from[rng.usize(..from.len())])
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        match self {
            Self::Listed(picks) => picks.size_hint(),
            Self::Drawn { left, .. } => (*left, Some(*left)),
        }
    }
}

impl<T: Copy> ExactSizeIterator for Picks<T> {}

/// Picks up to `count` distinct elements if `count` is positive, and exactly `-count` elements,
/// with repeats, if it is negative.
///
/// The collection has `len` elements and must not be empty. `all` lists them, `pick` draws one at
/// random, and `name` returns the bytes that identify an element.
pub fn sample<'a, T: Copy, I: Iterator<Item = T>>(
    rng: &mut Rng,
    count: i64,
    len: usize,
    all: impl FnOnce() -> I,
    mut pick: impl FnMut(&mut Rng) -> T,
    name: impl Fn(T) -> &'a [u8],
) -> Result<Picks<T>> {
    if count < 0 && count.unsigned_abs() > REPEATED_PICKS_MAX {
        let text = format!("ERR value is out of range, must be at least -{REPEATED_PICKS_MAX}");
        return Err(CommandError::new(text));
    }
    let wanted = count.unsigned_abs() as usize;
    // Picking one by one pays only for a small share: it must retry whenever it meets a repeat.
    if wanted > len / 3 {
        let mut all: Vec<T> = all().collect();
        if count < 0 {
            return Ok(Picks::Drawn {
                from: all,
                left: wanted,
                rng: rng.fork(),
            });
        }
        rng.shuffle(&mut all);
        all.truncate(wanted);
        return Ok(Picks::Listed(all.into_iter()));
    }
    let mut seen = HashSet::new();
    let picks = std::iter::repeat_with(|| pick(rng))
        .filter(|picked| count < 0 || seen.insert(name(*picked)))
        .take(wanted);
    Ok(Picks::Listed(Vec::from_iter(picks).into_iter()))
}
