//! `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN` share their options and the shape of their reply.

use super::{Args, CommandError, Result};
use crate::glob::Glob;
use crate::resp::Reply;

const DEFAULT_COUNT: usize = 10;

/// The cursor and the common options of one call of a scan command.
pub struct Scan {
    pub cursor: u64,
    pub count: usize,
    pattern: Option<Glob>,
}

impl Scan {
    /// Takes the cursor.
    pub fn start(args: &mut Args) -> Result<Self> {
        let cursor = str::from_utf8(args.bytes()?)
            .ok()
            .and_then(|text| text.parse().ok());
        let cursor = cursor.ok_or(CommandError::fixed("ERR invalid cursor"))?;
        Ok(Self {
            cursor,
            count: DEFAULT_COUNT,
            pattern: None,
        })
    }

    /// Takes one `MATCH` or `COUNT` option. Anything else is an error.
    pub fn option(&mut self, args: &mut Args) -> Result {
        if args.keyword("MATCH") {
            self.pattern = Some(Glob::new(args.bytes()?)?);
        } else if args.keyword("COUNT") {
            let count = usize::try_from(args.i64()?).ok().filter(|count| *count > 0);
            self.count = count.ok_or(CommandError::SYNTAX)?;
        } else if args.keyword("NOVALUES") {
            let text = "ERR NOVALUES option can only be used in HSCAN";
            return Err(CommandError::fixed(text));
        } else {
            return Err(CommandError::SYNTAX);
        }
        Ok(())
    }

    /// Takes all remaining arguments as options.
    pub fn options(&mut self, mut args: Args) -> Result {
        while !args.is_empty() {
            self.option(&mut args)?;
        }
        Ok(())
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.as_ref().is_none_or(|glob| glob.matches(name))
    }
}

/// Writes the reply up to its array of elements, which the caller adds.
pub fn open_page(reply: &mut Reply, next_cursor: u64) {
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next_cursor));
}
