//! Most JSON commands start with a key and a path, and reply with one outcome for each match.

use super::budget::PathBudget;
use super::path::JsonPath;
use super::select::{self, PathMatch};
use super::writer::DocumentWriter;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::JsonStep;
use crate::resp::Reply;
use crate::store::json::{Document, JsonValue};

pub const NO_DOCUMENT: CommandError =
    CommandError::fixed("ERR could not perform this operation on a key that doesn't exist");

/// The key and the path that a JSON command names, with the command's budget.
pub struct KeyPath<'a> {
    pub key: &'a [u8],
    pub path: JsonPath<'a>,
    pub budget: PathBudget,
}

impl<'a> KeyPath<'a> {
    /// Takes a key, and a path if anything follows.
    pub fn take(args: &mut Args<'a>) -> Result<Self> {
        Self::new(args.bytes()?, args.next())
    }

    /// Takes a key and an optional path, and refuses any further arguments.
    pub fn only(mut args: Args<'a>) -> Result<Self> {
        let key_path = Self::take(&mut args)?;
        args.finish().map(|()| key_path)
    }

    pub fn new(key: &'a [u8], path: Option<&'a [u8]>) -> Result<Self> {
        let mut budget = PathBudget::new();
        budget.allow_for(key.len());
        let path = JsonPath::parse(path.unwrap_or(b"."), &mut budget)?;
        Ok(Self { key, path, budget })
    }

    pub fn find<'v>(&mut self, document: &'v Document) -> Result<Vec<&'v JsonValue>> {
        self.budget.allow_for(document.text_len());
        select::find(document.root(), &self.path.segments, &mut self.budget)
    }

    /// Returns the matches with their paths, sorted by path.
    pub fn locate<'v>(&mut self, document: &'v Document) -> Result<Vec<PathMatch<'v>>> {
        self.budget.allow_for(document.text_len());
        select::locate(document.root(), &self.path.segments, &mut self.budget)
    }

    /// Runs `edit` once on each matched value, and returns an outcome for each match. The outcome
    /// is `None` for a value of the wrong type. A legacy path returns only the last outcome that is
    /// not `None`, or else an error that ends in `error_suffix`.
    ///
    /// The edits run from the inside out and from back to front, so that no edit moves a value that
    /// a later edit names.
    pub fn edit_each<'k, T: Clone>(
        &mut self,
        tx: &mut Txn<'k>,
        error_suffix: &str,
        mut edit: impl FnMut(&mut DocumentWriter, Vec<JsonStep<'k>>, &'k JsonValue) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let document = tx.json(self.key)?.ok_or(NO_DOCUMENT)?;
        let matches = self.locate(document)?;
        let mut outcomes = vec![None; matches.len()];
        let mut writer = DocumentWriter::new(tx, self.key, Some(document), &mut self.budget);
        for duplicates in matches
            .chunk_by(|a, b| std::ptr::eq(a.value, b.value))
            .rev()
        {
            let outcome = edit(&mut writer, duplicates[0].path.clone(), duplicates[0].value)?;
            for found in duplicates {
                outcomes[found.rank] = outcome.clone();
            }
        }
        if self.path.is_legacy {
            let last = outcomes.into_iter().rfind(Option::is_some);
            outcomes = vec![last.ok_or_else(|| self.path.not_found(error_suffix))?];
        }
        Ok(outcomes)
    }

    /// Replies with an array of outcomes, or for a legacy path with the single outcome.
    pub fn reply_each<T>(
        &self,
        reply: &mut Reply,
        outcomes: Vec<Option<T>>,
        write: impl Fn(&mut Reply, T),
    ) {
        if !self.path.is_legacy {
            reply.array(outcomes.len());
        }
        for outcome in outcomes {
            match outcome {
                _ if reply.overflowed() => break,
                Some(outcome) => write(reply, outcome),
                None => reply.null(),
            }
        }
    }
}

pub fn type_name(value: &JsonValue) -> &'static str {
    match value {
        JsonValue::Null => "null",
        JsonValue::Bool(_) => "boolean",
        JsonValue::Number(number) if number.is_f64() => "number",
        JsonValue::Number(_) => "integer",
        JsonValue::String(_) => "string",
        JsonValue::Array(_) => "array",
        JsonValue::Object(_) => "object",
    }
}

pub fn wrong_type(expected: &str, found: &JsonValue) -> CommandError {
    let found = type_name(found);
    CommandError::new(format!(
        "WRONGTYPE wrong type of path value - expected {expected} but found {found}"
    ))
}
