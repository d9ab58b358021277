//! Handlers read a command's arguments from front to back through `Args`.

use std::ops::RangeInclusive;

use super::deadline::DEADLINE_MAX;
use super::{CommandError, Result};
use crate::resp::{Request, parse_i64};

/// A cursor over the words of a request. Running out of arguments is a syntax error, because the
/// command table has already checked the arity.
#[derive(Clone)]
pub struct Args<'a> {
    request: Request<'a>,
    position: usize,
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(request: Request<'a>, position: usize) -> Self {
        Self { request, position }
    }

    /// Returns the whole request, including the words that have been taken.
    pub fn request(&self) -> Request<'a> {
        self.request
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Takes the next argument.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.next().ok_or(CommandError::SYNTAX)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64> {
        parse_i64(self.bytes()?).ok_or(CommandError::NOT_AN_INTEGER)
    }

    /// Takes an argument that holds JSON, as coordinators send it.
    pub fn json<T: serde::de::DeserializeOwned>(&mut self) -> Result<T> {
        serde_json::from_slice(self.bytes()?)
            .map_err(|error| CommandError::new(format!("ERR the argument is not valid: {error}")))
    }

    /// Takes an integer of at least `min`. Any other word fails with `error`.
    pub fn at_least(&mut self, min: usize, error: CommandError) -> Result<usize> {
        let number = parse_i64(self.bytes()?).and_then(|number| usize::try_from(number).ok());
        number.filter(|number| *number >= min).ok_or(error)
    }

    /// Takes an integer within `range`. The error calls the argument `what`.
    pub fn within(&mut self, what: &str, range: RangeInclusive<u64>) -> Result<u64> {
        let number = u64::try_from(self.i64()?)
            .ok()
            .filter(|number| range.contains(number));
        number.ok_or_else(|| {
            CommandError::new(format!(
                "ERR {what} must be between {} and {}",
                range.start(),
                range.end()
            ))
        })
    }

    /// Takes an unsigned integer, such as a version or a fencing token.
    pub fn u64(&mut self) -> Result<u64> {
        let digits = Some(self.bytes()?).filter(|word| word.iter().all(u8::is_ascii_digit));
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        number.ok_or(CommandError::NOT_AN_INTEGER)
    }

    /// Takes a duration of at least `ms_min` milliseconds, and returns the time that long after
    /// `start`.
    pub fn deadline_after(&mut self, ms_min: u64, start: u64) -> Result<u64> {
        let allowed_ms = ms_min..=DEADLINE_MAX.saturating_sub(start);
        Ok(start + self.within("the time in milliseconds", allowed_ms)?)
    }

    /// Takes an integer whose sign picks a mode. It refuses `i64::MIN`, which has no negation.
    pub fn signed_count(&mut self) -> Result<i64> {
        match self.i64()? {
            i64::MIN => Err(CommandError::not_between(-i64::MAX, i64::MAX)),
            count => Ok(count),
        }
    }

    /// Takes the `numkeys` that precedes a list of keys.
    pub fn key_count(&mut self) -> Result<usize> {
        let error = CommandError::fixed("ERR numkeys should be greater than 0");
        self.at_least(1, error)
    }

    /// Takes an optional last argument with `read`, such as the count of `SPOP` or `ZPOPMIN`.
    pub fn optional_count<T>(mut self, read: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        match self.len() {
            0 => Ok(None),
            1 => read(&mut self).map(Some),
            _ => Err(CommandError::SYNTAX),
        }
    }

    /// Takes the number of elements to pop.
    pub fn pop_count(&mut self) -> Result<usize> {
        self.at_least(0, CommandError::NOT_POSITIVE)
    }

    /// Takes the next argument if it is `keyword`, in any case.
    #[inline]
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let next = self.request.get(self.position);
        let matches = next.is_some_and(|word| word.eq_ignore_ascii_case(keyword.as_bytes()));
        self.position += usize::from(matches);
        matches
    }

    /// Takes the next argument if it is one of the keywords in `choices`, and returns the value
    /// paired with that keyword.
    pub fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        let choice = choices.iter().find(|(keyword, _)| self.keyword(keyword));
        choice.map(|(_, meaning)| *meaning)
    }

    /// Takes the next `count` arguments, if there are that many.
    pub fn split_off(&mut self, count: usize) -> Option<Self> {
        let start = self.position;
        (count <= self.len()).then(|| {
            self.position += count;
            Self::new(self.request.slice(0..self.position), start)
        })
    }

    /// Returns the remaining arguments two by two, or `None` if their number is odd.
    pub fn pairs(mut self) -> Option<impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone> {
        let is_even = self.len().is_multiple_of(2);
        is_even.then(|| std::iter::from_fn(move || Some((self.next()?, self.next()?))))
    }

    /// Refuses arguments that are left over.
    pub fn finish(&self) -> Result {
        if self.is_empty() {
            Ok(())
        } else {
            Err(CommandError::SYNTAX)
        }
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let word = self.request.get(self.position)?;
        self.position += 1;
        Some(word)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.request.len().saturating_sub(self.position);
        (left, Some(left))
    }
}

impl ExactSizeIterator for Args<'_> {}

/// Returns the positions from `start` to `stop` inclusive, clamped to a sequence of `len` elements.
/// A negative index counts from the end.
pub fn index_range(start: i64, stop: i64, len: usize) -> std::ops::Range<usize> {
    let len = len as i64;
    let from_front = |index: i64| if index < 0 { index + len } else { index };
    let start = from_front(start).clamp(0, len);
    let end = from_front(stop).saturating_add(1).clamp(start, len);
    start as usize..end as usize
}

/// Returns the words without duplicates, in their original order.
pub fn distinct<'a>(words: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let mut words: Vec<_> = words.collect();
    if words.len() > 1 {
        let mut seen = foldhash::HashSet::default();
        seen.reserve(words.len());
        words.retain(|word| seen.insert(*word));
    }
    words
}

/// Converts a limit for which 0 means "no limit".
pub fn zero_is_all(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

/// Parses the `[LIMIT limit]` that ends `SINTERCARD` and `ZINTERCARD`.
pub fn intersection_limit(mut args: Args) -> Result<usize> {
    let mut limit = 0;
    while args.keyword("LIMIT") {
        limit = args.at_least(0, CommandError::fixed("ERR LIMIT can't be negative"))?;
    }
    args.finish()?;
    Ok(zero_is_all(limit))
}

/// Parses the arguments of `LMPOP` and `ZMPOP`: `numkeys key [key ...] side [COUNT count]`. Returns
/// the keys, the side and the count.
pub fn multi_pop<'a, T: Copy>(
    mut args: Args<'a>,
    sides: &[(&str, T)],
) -> Result<(Args<'a>, T, usize)> {
    let key_count = args.key_count()?;
    let keys = args.split_off(key_count).ok_or(CommandError::SYNTAX)?;
    let side = args.one_of(sides).ok_or(CommandError::SYNTAX)?;
    let count = if args.keyword("COUNT") {
        args.at_least(1, CommandError::fixed("ERR count should be greater than 0"))?
    } else {
        1
    };
    args.finish()?;
    Ok((keys, side, count))
}
