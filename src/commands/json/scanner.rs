//! The scanner parses the text of a path by the grammar of RFC 9535, and enforces the limits on its
//! size.

use serde_json::Number;

use super::budget::PathBudget;
use super::pattern::FilterRegex;
use super::syntax::{Comparison, FilterExpr, FilterQuery, Operand, PathSegment, Selector, Slice};
use crate::commands::{CommandError, Result};
use crate::resp::excerpt;
use crate::store::json::{DEPTH_MAX, JsonValue};

/// The most segments in a path. Each segment goes down a level, so a longer path could match
/// nothing.
const SEGMENTS_MAX: usize = 2 * DEPTH_MAX;
/// The deepest nesting of brackets and parentheses.
const NESTING_MAX: usize = 10;
/// The most text in one pair of brackets, unless that text is a single name.
const SELECTION_BYTES_MAX: usize = 64 << 10;
/// The memory that a segment, a selector or a test is charged.
const PART_BYTES: usize = 96;
/// The largest integer that every JSON reader takes exactly.
const INTEGER_MAX: u64 = (1 << 53) - 1;

pub const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

/// A recursive-descent parser for JSONPath.
pub struct PathScanner<'a> {
    rest: &'a str,
    budget: &'a mut PathBudget,
    nesting: usize,
    /// The length of `rest` where the outermost brackets opened.
    selection_start: usize,
}

impl<'a> PathScanner<'a> {
    pub fn new(rest: &'a str, budget: &'a mut PathBudget) -> Self {
        Self {
            rest,
            budget,
            nesting: 0,
            selection_start: 0,
        }
    }

    pub fn finish(&self) -> Result {
        self.rest
            .is_empty()
            .then_some(())
            .ok_or_else(|| self.unexpected())
    }

    pub fn segments(&mut self) -> Result<Vec<PathSegment>> {
        let mut segments = Vec::new();
        while self.rest.trim_start_matches(SPACE).starts_with(['.', '[']) {
            if segments.len() == SEGMENTS_MAX {
                return Err(invalid(&format!("more than {SEGMENTS_MAX} segments")));
            }
            self.begin_part()?;
            self.skip_space();
            let is_descendant = self.take(".") && self.take(".");
            let selectors = if self.take("[") {
                self.brackets()?
            } else {
                vec![self.shorthand()?]
            };
            segments.push(PathSegment {
                is_descendant,
                selectors,
            });
        }
        Ok(segments)
    }

    /// Parses what follows a dot. Outside filters, a name can have more kinds of characters than
    /// RFC 9535 allows, as in RedisJSON.
    pub fn shorthand(&mut self) -> Result<Selector> {
        if self.take("*") {
            return Ok(Selector::Wildcard);
        }
        let punctuation = if self.nesting == 0 {
            "_-$:@#/%^+~"
        } else {
            "_"
        };
        match self.take_while(|c| !c.is_ascii() || c.is_alphanumeric() || punctuation.contains(c)) {
            "" => Err(self.unexpected()),
            name => Ok(Selector::Name(name.into())),
        }
    }

    /// Parses what follows an opening bracket.
    fn brackets(&mut self) -> Result<Vec<Selector>> {
        let start = self.rest;
        if let Some(selector) = self.lone_selector() {
            return Ok(vec![selector]);
        }
        self.rest = start;
        if self.nesting == 0 {
            self.selection_start = start.len();
        }
        self.enclosed("]", |scanner| scanner.separated(",", Self::selector))
    }

    /// Parses a name, an index or a wildcard, if the closing bracket follows it.
    fn lone_selector(&mut self) -> Option<Selector> {
        self.skip_space();
        let selector = if self.take("*") {
            Selector::Wildcard
        } else if self.is_at_string() {
            Selector::Name(self.string().ok()?)
        } else {
            Selector::Index(
                self.take_while(|c| c.is_ascii_digit() || c == '-')
                    .parse()
                    .ok()?,
            )
        };
        self.skip_space();
        self.take("]").then_some(selector)
    }

    fn selector(&mut self) -> Result<Selector> {
        if self.take("*") {
            return Ok(Selector::Wildcard);
        } else if self.is_at_string() {
            return self.string().map(Selector::Name);
        } else if self.take_sign("?") {
            return self.disjunction().map(Selector::Filter);
        }
        let start = self.integer()?;
        if !self.take_sign(":") {
            return start.map(Selector::Index).ok_or_else(|| self.unexpected());
        }
        let end = self.integer()?;
        let step = if self.take_sign(":") {
            self.integer()?
        } else {
            None
        };
        let step = step.unwrap_or(1);
        Ok(Selector::Slice(Box::new(Slice { start, end, step })))
    }

    fn disjunction(&mut self) -> Result<FilterExpr> {
        let conjunction = |scanner: &mut Self| {
            let tests = scanner.separated("&&", Self::test)?;
            Ok(joined(tests, FilterExpr::All))
        };
        Ok(joined(self.separated("||", conjunction)?, FilterExpr::Any))
    }

    fn test(&mut self) -> Result<FilterExpr> {
        let is_negated = self.take_sign("!");
        let test = if self.take("(") {
            self.enclosed(")", Self::disjunction)?
        } else if self.take("match(") {
            self.enclosed(")", |scanner| scanner.regex_arguments(true))?
        } else if self.take("search(") {
            self.enclosed(")", |scanner| scanner.regex_arguments(false))?
        } else if is_negated {
            FilterExpr::Exists(self.query()?)
        } else if self.is_at_query() {
            let query = self.query()?;
            match self.comparison() {
                Some(comparison) => self.compared(singular(query)?, comparison)?,
                None => FilterExpr::Exists(query),
            }
        } else {
            let left = self.operand()?;
            let comparison = self.comparison().ok_or_else(|| self.unexpected())?;
            self.compared(left, comparison)?
        };
        Ok(if is_negated {
            FilterExpr::Not(test.into())
        } else {
            test
        })
    }

    fn comparison(&mut self) -> Option<Comparison> {
        let mut all = Comparison::BY_SIGN.into_iter();
        all.find_map(|(sign, comparison)| self.take_sign(sign).then_some(comparison))
    }

    fn compared(&mut self, left: Operand, comparison: Comparison) -> Result<FilterExpr> {
        Ok(FilterExpr::Compare(Box::new((
            left,
            comparison,
            self.operand()?,
        ))))
    }

    fn regex_arguments(&mut self, matches_whole: bool) -> Result<FilterExpr> {
        let text = self.operand()?;
        if !self.take_sign(",") {
            return Err(self.unexpected());
        } else if !self.is_at_string() {
            return Err(invalid("a regular expression must be a string literal"));
        }
        let pattern = self.string()?;
        self.check_selection_len()?;
        let pattern = FilterRegex::compile(&pattern, matches_whole, self.budget)?;
        Ok(FilterExpr::Regex(Box::new((text, pattern))))
    }

    fn operand(&mut self) -> Result<Operand> {
        if self.is_at_query() {
            singular(self.query()?)
        } else if self.take("value(") {
            self.enclosed(")", Self::query).map(Operand::Only)
        } else if self.take("count(") {
            self.enclosed(")", Self::query).map(Operand::Count)
        } else if self.take("length(") {
            Ok(Operand::Length(self.enclosed(")", Self::operand)?.into()))
        } else {
            self.literal().map(Operand::Literal)
        }
    }

    fn query(&mut self) -> Result<FilterQuery> {
        let is_absolute = self.take("$");
        if !is_absolute && !self.take("@") {
            return Err(self.unexpected());
        }
        let segments = self.segments()?;
        Ok(FilterQuery {
            is_absolute,
            segments,
        })
    }

    fn literal(&mut self) -> Result<JsonValue> {
        if self.is_at_string() {
            return Ok(JsonValue::String(self.string()?.into()));
        }
        let start = self.rest;
        match self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c)) {
            "null" => Ok(JsonValue::Null),
            "true" => Ok(JsonValue::Bool(true)),
            "false" => Ok(JsonValue::Bool(false)),
            word => word
                .parse::<Number>()
                .map(JsonValue::Number)
                .map_err(|_| unexpected(start)),
        }
    }

    /// Parses an integer. Returns `None` if no digit or minus comes next.
    fn integer(&mut self) -> Result<Option<i64>> {
        let start = self.rest;
        let word = self.take_while(|c| c.is_ascii_digit() || c == '-');
        if word.is_empty() {
            return Ok(None);
        }
        let is_valid = |number: &i64| {
            number.unsigned_abs() <= INTEGER_MAX && itoa::Buffer::new().format(*number) == word
        };
        let integer = word.parse().ok().filter(is_valid);
        integer.map(Some).ok_or_else(|| unexpected(start))
    }

    /// Parses a string literal in single or double quotes. Apart from the quotes, its escapes are
    /// JSON's.
    fn string(&mut self) -> Result<String> {
        let quote = self.next_char()?;
        let mut json = String::from('"');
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

    /// Parses what stands between an opening that has been taken and `close`.
    fn enclosed<T>(
        &mut self,
        close: &str,
        inside: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.nesting += 1;
        if self.nesting > NESTING_MAX {
            return Err(invalid(&format!("nested more than {NESTING_MAX} deep")));
        }
        self.skip_space();
        let parsed = inside(self)?;
        self.skip_space();
        self.check_selection_len()?;
        self.nesting -= 1;
        self.take(close)
            .then_some(parsed)
            .ok_or_else(|| self.unexpected())
    }

    /// Parses one or more parts.
    fn separated<T>(
        &mut self,
        separator: &str,
        part: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut parts = Vec::with_capacity(1);
        while parts.is_empty() || self.take_sign(separator) {
            self.begin_part()?;
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn begin_part(&mut self) -> Result {
        self.check_selection_len()?;
        self.budget.take_memory(PART_BYTES)
    }

    fn check_selection_len(&self) -> Result {
        if self.nesting > 0 && self.selection_start - self.rest.len() > SELECTION_BYTES_MAX {
            return Err(invalid(&format!(
                "more than {SELECTION_BYTES_MAX} bytes in brackets"
            )));
        }
        Ok(())
    }

    fn is_at_string(&self) -> bool {
        self.rest.starts_with(['"', '\''])
    }

    fn is_at_query(&self) -> bool {
        self.rest.starts_with(['@', '$'])
    }

    fn next_char(&mut self) -> Result<char> {
        let next = self.rest.chars().next().ok_or_else(|| self.unexpected())?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let len = self.rest.find(|c| !is_wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    fn take(&mut self, next: &str) -> bool {
        let rest = self.rest.strip_prefix(next);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    /// Takes `sign` if it comes next, and the white space around it.
    fn take_sign(&mut self, sign: &str) -> bool {
        self.skip_space();
        let is_there = self.take(sign);
        self.skip_space();
        is_there
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches(SPACE);
    }

    fn unexpected(&self) -> CommandError {
        unexpected(self.rest)
    }
}

fn unexpected(rest: &str) -> CommandError {
    match rest {
        "" => invalid("it ends too early"),
        rest => invalid(&format!("unexpected '{}'", excerpt(rest.as_bytes()))),
    }
}

/// Joins expressions with `join`. A single expression is returned as it is.
fn joined(tests: Vec<FilterExpr>, join: fn(Vec<FilterExpr>) -> FilterExpr) -> FilterExpr {
    <[FilterExpr; 1]>::try_from(tests).map_or_else(join, |[only]| only)
}

fn singular(query: FilterQuery) -> Result<Operand> {
    if !query.segments.iter().all(PathSegment::is_plain) {
        return Err(invalid(
            "a query that stands for a value can have only names and indexes",
        ));
    }
    Ok(Operand::Only(query))
}

pub fn invalid(reason: &str) -> CommandError {
    CommandError::new(format!("ERR invalid JSONPath: {reason}"))
}
