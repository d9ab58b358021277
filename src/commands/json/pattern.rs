//! A filter's `match` or `search` takes a regular expression, whose cost is charged to the budget.

use regex::{Regex, RegexBuilder};

use super::budget::PathBudget;
use crate::commands::Result;

/// The most memory that one pattern's DFA may cache. The default is 2 MiB, but a path can have
/// hundreds of patterns.
const CACHE_BYTES_MAX: usize = 128 << 10;
/// The cost in steps of compiling any pattern.
const BASE_COST: usize = 1 << 15;

// The costs of compiling one item of a pattern.
const UNICODE_CLASS_COST: usize = 20_000;
const DIGIT_OR_SPACE_CLASS_COST: usize = 1500;
const SIMPLE_CLASS_COST: usize = 300;
const LITERAL_COST: usize = 30;
/// The extra cost of a class when case is ignored, which looks at every character of the class.
const CASE_FOLDING_COST: usize = 200_000;

/// A compiled regular expression in a filter.
pub struct FilterRegex {
    regex: Regex,
    /// The most that a search can cost for each byte of its text.
    cost_per_byte: usize,
}

impl FilterRegex {
    /// Compiles `pattern`. Returns `None` if it is not a valid regular expression.
    pub fn compile(
        pattern: &str,
        matches_whole: bool,
        budget: &mut PathBudget,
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

    pub fn is_match(&self, text: &str, budget: &mut PathBudget) -> Result<bool> {
        budget.spend_each(text.len() + 1, self.cost_per_byte)?;
        Ok(self.regex.is_match(text))
    }
}

/// Returns an upper bound on how much the counts, such as `{3}`, multiply the pattern. To avoid
/// parsing `pattern`, each count is taken to repeat all of it.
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

/// Returns the cost of compiling the pattern without its counts.
fn size(pattern: &str) -> usize {
    // A group with flags may turn on ignoring case.
    let folding = if pattern.contains("(?") {
        CASE_FOLDING_COST
    } else {
        0
    };
    let mut size = 0;
    let mut bytes = pattern.bytes();
    while let Some(byte) = bytes.next() {
        size += match (byte, (byte == b'\\').then(|| bytes.next()).flatten()) {
            (_, Some(b'p' | b'P')) => UNICODE_CLASS_COST + folding,
            (_, Some(b'w' | b'W')) => UNICODE_CLASS_COST,
            (_, Some(b'd' | b'D' | b's' | b'S')) => DIGIT_OR_SPACE_CLASS_COST,
            (b'[', _) => SIMPLE_CLASS_COST + folding,
            (b'.', _) => SIMPLE_CLASS_COST,
            _ => LITERAL_COST,
        };
    }
    size
}
