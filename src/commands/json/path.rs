//! A path, as a list of segments.

use super::budget::Budget;
use super::filter::Test;
use super::scanner::{SPACE, Scanner};
use crate::commands::{CommandError, Result};
use crate::resp::excerpt;

pub struct Path<'a> {
    pub text: &'a str,
    /// It does not start with the root `$`, and stands for one value instead of a list of matches.
    pub is_legacy: bool,
    pub segments: Vec<Segment>,
}

pub struct Segment {
    pub is_descendant: bool,
    pub selectors: Vec<Selector>,
}

pub enum Selector {
    Name(String),
    Index(i64),
    Wildcard,
    Slice(Box<Slice>),
    Filter(Test),
}

/// Every `step`th item from `start` up to, but without, `end`. A negative bound counts from the end.
pub struct Slice {
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub step: i64,
}

impl Slice {
    /// What it takes of an array of `len` items.
    pub fn indexes(&self, len: i64) -> impl Iterator<Item = i64> {
        let step = self.step;
        let (first, past_last) = if step < 0 { (len - 1, -1) } else { (0, len) };
        let within = |bound: i64| {
            let index = if bound < 0 { bound + len } else { bound };
            index.clamp(first.min(past_last), first.max(past_last))
        };
        let end = self.end.map_or(past_last, within);
        let all = std::iter::successors(Some(self.start.map_or(first, within)), move |index| {
            Some(index + step)
        });
        all.take_while(move |index| (end - index) * step.signum() > 0)
    }
}

impl Segment {
    pub fn is_plain(&self) -> bool {
        !self.is_descendant
            && matches!(self.selectors[..], [Selector::Name(_) | Selector::Index(_)])
    }
}

impl<'a> Path<'a> {
    pub fn parse(word: &'a [u8], budget: &mut Budget) -> Result<Self> {
        let text = str::from_utf8(word).map_err(|_| invalid("it is not UTF-8"))?;
        let after_root = (text.strip_prefix('$')).filter(|rest| {
            rest.is_empty() || rest.trim_start_matches(SPACE).starts_with(['.', '['])
        });
        let rest = after_root.unwrap_or(if text == "." { "" } else { text });
        let mut scanner = Scanner::new(rest, budget);
        let mut segments = Vec::new();
        if after_root.is_none() && !text.starts_with(['.', '[']) {
            segments.push(Segment {
                is_descendant: false,
                selectors: vec![scanner.shorthand()?],
            });
        }
        segments.append(&mut scanner.segments()?);
        scanner.finish()?;
        let is_legacy = after_root.is_none();
        Ok(Self {
            text,
            is_legacy,
            segments,
        })
    }

    /// Whether it has only names and indexes, and so at most one match.
    pub fn is_plain(&self) -> bool {
        self.segments.iter().all(Segment::is_plain)
    }

    /// `or` is what else may be wrong, if anything.
    pub fn not_found(&self, or: &str) -> CommandError {
        let (root, rest) = match self.text {
            text if !self.is_legacy => ("", text),
            "." => ("$", ""),
            text if text.starts_with(['.', '[']) => ("$", text),
            text => ("$.", text),
        };
        let rest = excerpt(rest.as_bytes());
        CommandError::new(format!("ERR Path '{root}{rest}' does not exist{or}"))
    }
}

pub fn invalid(reason: &str) -> CommandError {
    CommandError::new(format!("ERR invalid JSONPath: {reason}"))
}
