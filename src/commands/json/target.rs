//! The key and path that most commands start with, and the shape of their replies.

use super::budget::Budget;
use super::path::Path;
use super::select::{self, Match};
use super::writer::Writer;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::JsonStep;
use crate::resp::Reply;
use crate::store::json::{Document, JsonValue};

pub const NO_DOCUMENT: CommandError =
    CommandError::fixed("ERR could not perform this operation on a key that doesn't exist");

pub struct Target<'a> {
    pub key: &'a [u8],
    pub path: Path<'a>,
    pub budget: Budget,
}

impl<'a> Target<'a> {
    /// Takes a key, and a path if anything follows.
    pub fn take(args: &mut Args<'a>) -> Result<Self> {
        Self::new(args.bytes()?, args.next())
    }

    /// The same, for a command that has no other arguments.
    pub fn only(mut args: Args<'a>) -> Result<Self> {
        let target = Self::take(&mut args)?;
        args.finish().map(|()| target)
    }

    pub fn new(key: &'a [u8], path: Option<&'a [u8]>) -> Result<Self> {
        let mut budget = Budget::new();
        budget.allow_for(key.len());
        let path = Path::parse(path.unwrap_or(b"."), &mut budget)?;
        Ok(Self { key, path, budget })
    }

    pub fn find<'v>(&mut self, document: &'v Document) -> Result<Vec<&'v JsonValue>> {
        self.budget.allow_for(document.text_len());
        select::find(document.root(), &self.path.segments, &mut self.budget)
    }

    /// The matches with their paths, sorted by those.
    pub fn locate<'v>(&mut self, document: &'v Document) -> Result<Vec<Match<'v>>> {
        self.budget.allow_for(document.text_len());
        select::locate(document.root(), &self.path.segments, &mut self.budget)
    }

    /// Runs `edit` once on each value that is matched, and gives its outcome for each match. That is
    /// `None` for a value of the wrong type. A legacy path gives only the last that is not, or else
    /// an error that ends in `or`.
    ///
    /// It goes from the inside out and from the back, so that no edit moves what a later one names.
    pub fn edit_each<'k, T: Clone>(
        &mut self,
        tx: &mut Txn<'k>,
        or: &str,
        mut edit: impl FnMut(&mut Writer, Vec<JsonStep<'k>>, &'k JsonValue) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let document = tx.json(self.key)?.ok_or(NO_DOCUMENT)?;
        let matches = self.locate(document)?;
        let mut outcomes = vec![None; matches.len()];
        let mut writer = Writer::new(tx, self.key, Some(document), &mut self.budget);
        for repeats in matches
            .chunk_by(|a, b| std::ptr::eq(a.value, b.value))
            .rev()
        {
            let outcome = edit(&mut writer, repeats[0].path.clone(), repeats[0].value)?;
            for found in repeats {
                outcomes[found.rank] = outcome.clone();
            }
        }
        if self.path.is_legacy {
            let last = outcomes.into_iter().rfind(Option::is_some);
            outcomes = vec![last.ok_or_else(|| self.path.not_found(or))?];
        }
        Ok(outcomes)
    }

    /// Replies with an array of outcomes, or for a legacy path with its only one.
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
