//! A command names values in a document by a JSONPath, or by a path in RedisJSON's legacy syntax.

use super::budget::PathBudget;
use super::scanner::{PathScanner, SPACE, invalid};
use super::syntax::PathSegment;
use crate::commands::{CommandError, Result};
use crate::resp::excerpt;

/// A parsed path, with its text for replies and errors.
pub struct JsonPath<'a> {
    pub text: &'a str,
    /// A legacy path does not start with the root `$`, and stands for one value instead of a list
    /// of matches.
    pub is_legacy: bool,
    pub segments: Vec<PathSegment>,
}

impl<'a> JsonPath<'a> {
    pub fn parse(word: &'a [u8], budget: &mut PathBudget) -> Result<Self> {
        let text = str::from_utf8(word).map_err(|_| invalid("it is not UTF-8"))?;
        let after_root = text.strip_prefix('$').filter(|rest| {
            rest.is_empty() || rest.trim_start_matches(SPACE).starts_with(['.', '['])
        });
        let rest = after_root.unwrap_or(if text == "." { "" } else { text });
        let mut scanner = PathScanner::new(rest, budget);
        let mut segments = Vec::new();
        if after_root.is_none() && !text.starts_with(['.', '[']) {
            segments.push(PathSegment {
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

    /// Returns whether the path has only names and indexes, and so at most one match.
    pub fn is_plain(&self) -> bool {
        self.segments.iter().all(PathSegment::is_plain)
    }

    /// Returns the error for a path without a match. `error_suffix` is appended, to say what else
    /// may be wrong.
    pub fn not_found(&self, error_suffix: &str) -> CommandError {
        let (root, rest) = match self.text {
            text if !self.is_legacy => ("", text),
            "." => ("$", ""),
            text if text.starts_with(['.', '[']) => ("$", text),
            text => ("$.", text),
        };
        let rest = excerpt(rest.as_bytes());
        CommandError::new(format!(
            "ERR Path '{root}{rest}' does not exist{error_suffix}"
        ))
    }
}
