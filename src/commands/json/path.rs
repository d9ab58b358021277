//! A path, as a list of segments.
//!
//! The JSONPath crate's parser doubles its time with each nested filter, and its evaluator cannot be
//! stopped. So it gets one pair of brackets at a time, of bounded size and known cost. Names, indexes
//! and wildcards need none of it.

use serde_json_path::JsonPath;

use super::budget::{Budget, RegexCost};
use super::scanner::{SPACE, Scanner};
use crate::commands::error::excerpt;
use crate::commands::{CommandError, Result};

pub struct Path<'a> {
    pub text: &'a str,
    /// It does not start with the root `$`, and stands for one value instead of a list of matches.
    pub is_legacy: bool,
    pub segments: Vec<Segment>,
}

pub struct Segment {
    pub is_descendant: bool,
    pub selector: Selector,
}

pub enum Selector {
    Name(String),
    Index(i64),
    Wildcard,
    Other(Box<Selection>),
}

/// A slice, a filter or a union, with what its cost depends on.
#[derive(Default)]
pub struct Selection {
    /// With its brackets.
    pub text: String,
    pub query: JsonPath,
    pub parse_cost: usize,
    pub commas: usize,
    /// How many of its selectors, at most, can select every child.
    pub scans: usize,
    pub has_filter: bool,
    /// Whether a filter at any depth refers to `$`.
    pub needs_root: bool,
    pub operands: Vec<Operand>,
    pub regex_cost: RegexCost,
}

/// A query in a filter.
pub struct Operand {
    pub is_absolute: bool,
    pub segments: Vec<Segment>,
}

impl Segment {
    pub fn is_plain(&self) -> bool {
        !self.is_descendant && matches!(self.selector, Selector::Name(_) | Selector::Index(_))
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
            let (is_descendant, selector) = (false, scanner.shorthand()?);
            segments.push(Segment {
                is_descendant,
                selector,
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

/// `brackets` on the value that the JSONPath `start` matches.
pub fn compile(start: &str, brackets: &str) -> Result<JsonPath> {
    JsonPath::parse(&format!("{start}{brackets}"))
        .map_err(|error| invalid(&excerpt(error.message().as_bytes())))
}

pub fn invalid(reason: &str) -> CommandError {
    CommandError::new(format!("ERR invalid JSONPath: {reason}"))
}
