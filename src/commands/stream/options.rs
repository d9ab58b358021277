//! `XADD` and `XTRIM` share the options that trim a stream.

use super::id;
use crate::commands::args::zero_is_all;
use crate::commands::{Args, CommandError, Result};
use crate::record::StreamId;
use crate::store::stream::Stream;

#[derive(Clone, Copy)]
enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

/// The `MAXLEN`, `MINID` and `LIMIT` options of `XADD` or `XTRIM`.
#[derive(Default)]
pub struct TrimOptions {
    threshold: Option<Threshold>,
    /// Whether `~` was given. It only permits `LIMIT`: the trim is exact all the same.
    is_approximate: bool,
    limit: Option<usize>,
}

fn not_negative(args: &mut Args, option: &str) -> Result<usize> {
    usize::try_from(args.i64()?)
        .map_err(|_| CommandError::new(format!("ERR The {option} argument must be >= 0.")))
}

fn syntax_error<T>(reason: &str) -> Result<T> {
    Err(CommandError::new(format!("ERR syntax error, {reason}")))
}

impl TrimOptions {
    /// Takes the next option if it is a trimming option, and returns whether it was.
    pub fn take(&mut self, args: &mut Args) -> Result<bool> {
        if args.len() < 2 {
            return Ok(false);
        }
        if args.keyword("LIMIT") {
            self.limit = Some(not_negative(args, "LIMIT")?);
            return Ok(true);
        }
        let Some(is_by_length) = args.one_of(&[("MAXLEN", true), ("MINID", false)]) else {
            return Ok(false);
        };
        if self.threshold.is_some() {
            return syntax_error("MAXLEN and MINID options at the same time are not compatible");
        }
        self.is_approximate =
            args.len() >= 2 && args.one_of(&[("~", true), ("=", false)]) == Some(true);
        self.threshold = Some(if is_by_length {
            Threshold::MaxLen(not_negative(args, "MAXLEN")?)
        } else {
            Threshold::MinId(id::parse(args.bytes()?)?)
        });
        Ok(true)
    }

    /// Refuses options that do not go together.
    pub fn check(&self, needs_threshold: bool) -> Result {
        match (self.threshold, self.limit) {
            (None, Some(1..)) => {
                syntax_error("LIMIT cannot be used without specifying a trimming strategy")
            }
            (None, _) if needs_threshold => {
                syntax_error("XTRIM must be called with a trimming strategy")
            }
            (_, Some(_)) if !self.is_approximate => {
                syntax_error("LIMIT cannot be used without the special ~ option")
            }
            _ => Ok(()),
        }
    }

    /// Returns how many entries to trim, and the id of the last entry to trim. `added` is an entry
    /// about to be appended, which may be trimmed too.
    pub fn measure(&self, stream: &Stream, added: Option<StreamId>) -> (usize, Option<StreamId>) {
        let limit = zero_is_all(self.limit.unwrap_or(0));
        let len = stream.len() + usize::from(added.is_some());
        let (limit, min_id) = match self.threshold {
            None => return (0, None),
            Some(Threshold::MaxLen(kept)) => (limit.min(len.saturating_sub(kept)), None),
            Some(Threshold::MinId(id)) => (limit, Some(id)),
        };
        let is_trimmed = |id| min_id.is_none_or(|min_id| id < min_id);
        let (count, through) = stream.oldest(limit, is_trimmed);
        match added {
            Some(id) if count < limit && is_trimmed(id) => (count + 1, added),
            _ => (count, through),
        }
    }
}
