//! The regular expression of a filter's `match` or `search`, and what it costs.

use regex::{Regex, RegexBuilder};

use super::budget::Budget;
use crate::commands::Result;

/// What a search may cache. The default is 2 MiB, and a path can have hundreds of patterns.
const CACHE_BYTES_MAX: usize = 128 << 10;
/// The cost in steps of compiling any pattern.
const BASE_COST: usize = 1 << 15;

pub struct Pattern {
    regex: Regex,
    /// The most that a search can cost for each byte of its text.
    cost_per_byte: usize,
}

impl Pattern {
    /// `None` if it is no regular expression.
    pub fn compile(
        pattern: &str,
        matches_whole: bool,
        budget: &mut Budget,
    ) -> Result<Option<Self>> {
        let repeats = repeats(pattern);
        budget.spend(BASE_COST)?;
        budget.spend_each(repeats, size(pattern))?;
        let (start, end) = if matches_whole { ("^", "$") } else { ("", "") };
        let mut builder = RegexBuilder::new(&format!("(?R){start}({pattern}){end}"));
        let regex = builder.dfa_size_limit(CACHE_BYTES_MAX).build().ok();
        Ok(regex.map(|regex| Self {
            regex,
            cost_per_byte: repeats.saturating_mul(pattern.len()),
        }))
    }

    pub fn is_match(&self, text: &str, budget: &mut Budget) -> Result<bool> {
        budget.spend_each(text.len() + 1, self.cost_per_byte)?;
        Ok(self.regex.is_match(text))
    }
}

/// Errs on the high side rather than parse `pattern`: each count is taken to repeat all of it.
fn repeats(pattern: &str) -> usize {
    let repeats = pattern.split('{').skip(1).map(|rest| {
        // Under the flag `x`, white space and comments can stand among the digits.
        let counts = rest.split('}').next().unwrap_or(rest).split(',');
        let number = |count: &str| {
            let digits = count.chars().filter_map(|c| c.to_digit(10));
            digits.fold(0, |n: usize, d| {
                n.saturating_mul(10).saturating_add(d as usize)
            })
        };
        counts.map(number).fold(1, usize::max)
    });
    repeats.fold(1, usize::saturating_mul)
}

/// The cost of compiling the pattern without its counts.
fn size(pattern: &str) -> usize {
    // Ignoring case takes a look at every character of a class.
    let folding = if pattern.contains("(?") { 200_000 } else { 0 };
    let (mut size, mut bytes) = (0, pattern.bytes());
    while let Some(byte) = bytes.next() {
        size += match (byte, (byte == b'\\').then(|| bytes.next()).flatten()) {
            (_, Some(b'p' | b'P')) => 20_000 + folding,
            (_, Some(b'w' | b'W')) => 20_000,
            (_, Some(b'd' | b'D' | b's' | b'S')) => 1500,
            (b'[', _) => 300 + folding,
            (b'.', _) => 300,
            _ => 30,
        };
    }
    size
}
