//! What the table knows of a command. Dispatch, key checks and `COMMAND` all derive from it.

use super::{Args, Control, Result, ScriptVerb, TransactionVerb, Txn};
use crate::resp::{Request, parse_i64};

pub struct Command {
    /// In lower case; `container|name` for a subcommand.
    pub name: &'static str,
    /// As in Redis: the number of words including the name, negated if that is only a minimum.
    pub arity: i8,
    /// If there are any, only these numbers of words are valid.
    word_counts: &'static [usize],
    pub flags: Flags,
    pub keys: Keys,
    pub handler: Handler,
    pub summary: &'static str,
}

pub type DataHandler = fn(&mut Txn, Args) -> Result;
pub type ControlHandler = fn(&mut Control, Args) -> Result;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Reads the keyspace, and may emit ops.
    Data(DataHandler),
    /// Acts on the connection or the server.
    Control(ControlHandler),
    /// Carried out by the shard.
    Transaction(TransactionVerb),
    Script(ScriptVerb),
    /// Picks one of these by the second word. A subcommand named `container|` runs if there is none,
    /// or, if it takes an argument, if that word is a number.
    Container(&'static [Command]),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Flags: u8 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// It can add data.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        /// It takes constant or logarithmic time.
        const FAST = 1 << 4;
        const NO_AUTH = 1 << 5;
        const NO_MULTI = 1 << 6;
        const BLOCKING = 1 << 7;
    }
}

/// Which words of a request are keys. The command's name is word 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// Word `count_at` says how many keys follow it. The words between it and the name are keys too.
    Counted {
        count_at: u8,
    },
    /// The same, but those words are not keys.
    OnlyCounted {
        count_at: u8,
    },
    /// Word 1, and the word after the last of these keywords from word `from` on.
    FirstAndAfter {
        keywords: &'static [&'static str],
        from: u8,
    },
    /// The first half of the words after `STREAMS`.
    Streams,
}

impl Keys {
    pub const FIRST: Self = Self::Range {
        first: 1,
        last: 1,
        step: 1,
    };
    pub const SECOND: Self = Self::Range {
        first: 2,
        last: 2,
        step: 1,
    };
    pub const FIRST_TWO: Self = Self::Range {
        first: 1,
        last: 2,
        step: 1,
    };
    pub const ALL_BUT_LAST: Self = Self::Range {
        first: 1,
        last: -2,
        step: 1,
    };
    pub const ALL: Self = Self::Range {
        first: 1,
        last: -1,
        step: 1,
    };

    /// The keys in `request`. A count that is not valid gives none: the handler will refuse it.
    #[inline]
    pub fn of<'a>(self, request: Request<'a>) -> impl Iterator<Item = &'a [u8]> {
        let (mut position, end, step, skipped) = match self {
            Self::None => (0, 0, 1, 0),
            Self::Range { first, last, step } => {
                let origin = if last < 0 { request.len() } else { 0 };
                (
                    first.into(),
                    origin.saturating_add_signed(last.into()) + 1,
                    step.into(),
                    0,
                )
            }
            Self::FirstAndAfter { keywords, from } => {
                let second = word_after(request, keywords, from.into());
                second.map_or((1, 2, 1, 0), |second| (1, second + 1, second - 1, 0))
            }
            Self::Streams => {
                let first = word_after_streams(request);
                (first, first + (request.len() - first) / 2, 1, 0)
            }
            Self::Counted { count_at } | Self::OnlyCounted { count_at } => {
                let at = usize::from(count_at);
                let count = request.get(at).and_then(parse_i64).unwrap_or(0);
                let is_valid = (1..request.len().saturating_sub(at) as i64).contains(&count);
                (
                    if matches!(self, Self::Counted { .. }) {
                        1
                    } else {
                        at
                    },
                    if is_valid { at + 1 + count as usize } else { 0 },
                    1usize,
                    at,
                )
            }
        };
        std::iter::from_fn(move || {
            position += usize::from(position == skipped);
            let key = request.get(position).filter(|_| position < end)?;
            position += step;
            Some(key)
        })
    }
}

/// It passes over the patterns of `SORT` as the handler does, since one can read `STORE` too.
#[cold]
fn word_after(request: Request, keywords: &[&str], mut position: usize) -> Option<usize> {
    let mut found = None;
    while let Some(word) = request.get(position) {
        position += 1;
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        if keywords.iter().copied().any(is) {
            found = Some(position);
            position += 1;
        } else if is("BY") || is("GET") {
            position += 1;
        }
    }
    found
}

/// It passes over the options as the handler does, since a group can be called `STREAMS` too.
fn word_after_streams(request: Request) -> usize {
    let mut position = 1;
    while let Some(word) = request.get(position) {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        match () {
            () if is("STREAMS") => return position + 1,
            () if is("GROUP") => position += 3,
            () => position += 1,
        }
    }
    request.len()
}

impl Command {
    const fn new(
        name: &'static str,
        arity: i8,
        flags: Flags,
        keys: Keys,
        handler: Handler,
    ) -> Self {
        Self {
            name,
            arity,
            flags,
            keys,
            handler,
            word_counts: &[],
            summary: "",
        }
    }

    /// A command that emits no ops.
    pub const fn read(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::new(name, arity, Flags::READONLY, keys, Handler::Data(run))
    }

    pub const fn write(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::new(name, arity, Flags::WRITE, keys, Handler::Data(run))
    }

    /// A write that can add data.
    pub const fn grow(name: &'static str, arity: i8, keys: Keys, run: DataHandler) -> Self {
        Self::write(name, arity, keys, run).with(Flags::DENYOOM)
    }

    pub const fn control(name: &'static str, arity: i8, run: ControlHandler) -> Self {
        Self::new(
            name,
            arity,
            Flags::empty(),
            Keys::None,
            Handler::Control(run),
        )
    }

    pub const fn transaction(
        name: &'static str,
        arity: i8,
        keys: Keys,
        verb: TransactionVerb,
    ) -> Self {
        Self::new(
            name,
            arity,
            Flags::empty(),
            keys,
            Handler::Transaction(verb),
        )
    }

    pub const fn script(name: &'static str, arity: i8, keys: Keys, verb: ScriptVerb) -> Self {
        Self::new(name, arity, Flags::empty(), keys, Handler::Script(verb))
    }

    pub const fn container(name: &'static str, arity: i8, subcommands: &'static [Command]) -> Self {
        Self::new(
            name,
            arity,
            Flags::empty(),
            Keys::None,
            Handler::Container(subcommands),
        )
    }

    pub const fn with(mut self, flags: Flags) -> Self {
        self.flags = self.flags.union(flags);
        self
    }

    pub const fn only_with(mut self, word_counts: &'static [usize]) -> Self {
        self.word_counts = word_counts;
        self
    }

    pub const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    pub const fn blocking(self) -> Self {
        self.with(Flags::BLOCKING)
    }

    /// One sentence on what it does.
    pub const fn about(mut self, summary: &'static str) -> Self {
        self.summary = summary;
        self
    }

    #[inline]
    pub fn accepts_word_count(&self, words: usize) -> bool {
        let stated = usize::from(self.arity.unsigned_abs());
        words == stated
            || (self.arity < 0
                && words > stated
                && (self.word_counts.is_empty() || self.word_counts.contains(&words)))
    }

    pub fn may_write(&self) -> bool {
        self.flags.contains(Flags::WRITE)
            || self.runs_writing_script()
            || matches!(self.handler, Handler::Transaction(TransactionVerb::Exec))
    }

    /// Whether it runs a script that may write.
    pub fn runs_writing_script(&self) -> bool {
        matches!(
            self.handler,
            Handler::Script(ScriptVerb::Run {
                is_read_only: false,
                ..
            })
        )
    }

    /// The name without its container's.
    pub fn own_name(&self) -> &'static str {
        self.name.rsplit('|').next().unwrap_or(self.name)
    }
}
