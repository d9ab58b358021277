//! Cuts the text of a path into segments, and holds it to the limits.

use super::budget::Budget;
use super::path::{Operand, Segment, Selection, Selector, compile, invalid};
use crate::commands::error::excerpt;
use crate::commands::{CommandError, Result};
use crate::store::json::DEPTH_MAX;

/// Each goes down a level, so a longer path could match nothing.
const SEGMENTS_MAX: usize = 2 * DEPTH_MAX;
/// Of brackets and parentheses.
const NESTING_MAX: usize = 10;
/// Of what one pair of brackets holds, unless that is a single name.
const SELECTION_BYTES_MAX: usize = 64 << 10;
/// For each byte, before nesting doubles it.
pub const PARSE_COST: usize = 16;

pub const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

pub struct Scanner<'a> {
    rest: &'a str,
    budget: &'a mut Budget,
    nesting: usize,
    /// The most that `nesting` has been within the current brackets.
    deepest: usize,
    /// How often a filter has referred to `$`.
    roots: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(rest: &'a str, budget: &'a mut Budget) -> Self {
        Self {
            rest,
            budget,
            nesting: 0,
            deepest: 0,
            roots: 0,
        }
    }

    pub fn finish(&self) -> Result {
        self.rest
            .is_empty()
            .then_some(())
            .ok_or_else(|| self.unexpected())
    }

    pub fn segments(&mut self) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        while self.rest.trim_start_matches(SPACE).starts_with(['.', '[']) {
            if segments.len() == SEGMENTS_MAX {
                return Err(invalid(&format!("more than {SEGMENTS_MAX} segments")));
            }
            self.skip_space();
            let is_descendant = self.take('.') && self.take('.');
            let selector = match self.rest.starts_with('[') {
                true => self.brackets()?,
                false => self.shorthand()?,
            };
            segments.push(Segment {
                is_descendant,
                selector,
            });
        }
        Ok(segments)
    }

    /// What follows a dot. Outside filters, names can have more than RFC 9535 allows, as in RedisJSON.
    pub fn shorthand(&mut self) -> Result<Selector> {
        if self.take('*') {
            return Ok(Selector::Wildcard);
        }
        let punctuation = if self.nesting == 0 {
            "_-$:@#/%^+~"
        } else {
            "_"
        };
        let is_end = |c: char| c.is_ascii() && !c.is_alphanumeric() && !punctuation.contains(c);
        match self.advance(self.rest.find(is_end).unwrap_or(self.rest.len())) {
            "" => Err(self.unexpected()),
            name => Ok(Selector::Name(name.into())),
        }
    }

    fn brackets(&mut self) -> Result<Selector> {
        let start = self.rest;
        self.take('[');
        if let Some(selector) = self.lone_selector() {
            return Ok(selector);
        }
        self.rest = &start[1..];
        let (outer_deepest, roots) = (std::mem::take(&mut self.deepest), self.roots);
        let mut selection = Selection::default();
        self.group(']', false, &mut selection)?;
        selection.text = start[..start.len() - self.rest.len()].into();
        selection.needs_root = self.roots > roots;
        let doublings = self.deepest - self.nesting - 1;
        selection.parse_cost = (selection.text.len() * PARSE_COST) << doublings;
        self.deepest = self.deepest.max(outer_deepest);
        self.budget.spend(selection.parse_cost)?;
        selection.query = compile("$", &selection.text)?;
        Ok(Selector::Other(selection.into()))
    }

    /// A name, an index or a wildcard, if the closing bracket follows it.
    fn lone_selector(&mut self) -> Option<Selector> {
        self.skip_space();
        let selector = if self.take('*') {
            Selector::Wildcard
        } else if self.rest.starts_with(['"', '\'']) {
            Selector::Name(self.string().ok()?)
        } else {
            let len = self.rest.find(|c: char| !c.is_ascii_digit() && c != '-')?;
            Selector::Index(self.advance(len).parse().ok()?)
        };
        self.skip_space();
        self.take(']').then_some(selector)
    }

    /// Passes over all up to `close`, noting what is costly. Whether it is valid is the crate's to say.
    fn group(&mut self, close: char, is_regex_call: bool, selection: &mut Selection) -> Result {
        self.nesting += 1;
        self.deepest = self.deepest.max(self.nesting);
        if self.nesting > NESTING_MAX {
            return Err(invalid(&format!("nested more than {NESTING_MAX} deep")));
        }
        let start = self.rest;
        loop {
            let seen = &start[..start.len() - self.rest.len()];
            if seen.len() > SELECTION_BYTES_MAX {
                return Err(invalid(&format!(
                    "more than {SELECTION_BYTES_MAX} bytes in brackets"
                )));
            }
            if self.rest.starts_with(['"', '\'']) {
                self.string()?;
                continue;
            }
            match self.next_char()? {
                c if c == close => break,
                '(' => {
                    let is_regex_call = seen.ends_with("match") || seen.ends_with("search");
                    self.group(')', is_regex_call, selection)?;
                }
                ',' if is_regex_call => {
                    self.skip_space();
                    if !self.rest.starts_with(['"', '\'']) {
                        return Err(invalid("a regular expression must be a string literal"));
                    }
                    selection.regex_cost.add(&self.string()?);
                }
                ',' => selection.commas += 1,
                c @ ('*' | ':' | '?') => {
                    selection.scans += 1;
                    selection.has_filter |= c == '?';
                }
                c @ ('@' | '$') => {
                    let (is_absolute, segments) = (c == '$', self.segments()?);
                    check_operand(&segments)?;
                    self.roots += usize::from(is_absolute);
                    selection.operands.push(Operand {
                        is_absolute,
                        segments,
                    });
                }
                _ => {}
            }
        }
        self.nesting -= 1;
        Ok(())
    }

    /// A literal in either kind of quotes. Apart from those, its escapes are JSON's.
    fn string(&mut self) -> Result<String> {
        let (quote, mut json) = (self.next_char()?, String::from('"'));
        loop {
            match self.next_char()? {
                c if c == quote => break,
                '"' => json.push_str("\\\""),
                '\\' => match self.next_char()? {
                    '\'' => json.push('\''),
                    c => json.extend(['\\', c]),
                },
                c => json.push(c),
            }
        }
        serde_json::from_str(&(json + "\"")).map_err(|_| invalid("a malformed string"))
    }

    fn next_char(&mut self) -> Result<char> {
        let next = self.rest.chars().next().ok_or_else(|| self.unexpected())?;
        self.advance(next.len_utf8());
        Ok(next)
    }

    fn advance(&mut self, len: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(len);
        taken
    }

    fn take(&mut self, next: char) -> bool {
        let rest = self.rest.strip_prefix(next);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(SPACE);
    }

    fn unexpected(&self) -> CommandError {
        match self.rest {
            "" => invalid("it ends too early"),
            rest => invalid(&format!("unexpected '{}'", excerpt(rest.as_bytes()))),
        }
    }
}

/// In a query that can have only one match, the crate takes a negative index to match nothing. A
/// refusal is better than a wrong answer.
fn check_operand(segments: &[Segment]) -> Result {
    let is_from_end = |segment: &Segment| matches!(segment.selector, Selector::Index(..0));
    if segments.iter().all(Segment::is_plain) && segments.iter().any(is_from_end) {
        return Err(invalid(
            "in a filter, write a negative index as a slice, such as value(@[-1:])",
        ));
    }
    Ok(())
}
