//! Replying with JSON text.

use std::io;

use foldhash::HashSet;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::budget::Budget;
use super::path::Path;
use super::select;
use super::target::Target;
use crate::commands::args::distinct;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::Reply;
use crate::store::json::JsonValue;

#[derive(Serialize)]
#[serde(untagged)]
enum Found<'v> {
    First(&'v JsonValue),
    All(Vec<&'v JsonValue>),
    ByPath(#[serde(serialize_with = "as_object")] Vec<(&'v str, Self)>),
}

fn as_object<S: serde::Serializer>(
    pairs: &[(&str, Found)],
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(path, found)| (path, found)))
}

impl<'v> Found<'v> {
    fn new(matches: Vec<&'v JsonValue>, is_legacy: bool) -> Option<Self> {
        match is_legacy {
            true => matches.first().copied().map(Self::First),
            false => Some(Self::All(matches)),
        }
    }

    fn write(&self, layout: Layout, reply: &mut Reply) -> Result {
        let mut text = Bounded {
            bytes: Vec::new(),
            reply,
        };
        self.serialize(&mut serde_json::Serializer::with_formatter(
            &mut text, layout,
        ))
        .map_err(|_| CommandError::reply_too_large(text.reply))?;
        text.reply.bulk(text.bytes);
        Ok(())
    }
}

pub fn get(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let (mut layout, mut words) = (Layout::default(), Vec::new());
    while !args.is_empty() {
        match () {
            () if args.keyword("INDENT") => layout.indent = args.bytes()?,
            () if args.keyword("NEWLINE") => layout.newline = args.bytes()?,
            () if args.keyword("SPACE") => layout.space = args.bytes()?,
            // Old clients send it. Nothing is escaped that need not be.
            () if args.keyword("NOESCAPE") => {}
            () => words.push(args.bytes()?),
        }
    }
    if words.is_empty() {
        words.push(b".");
    }
    let (is_single, mut budget) = (words.len() == 1, Budget::new());
    let paths = distinct(words.into_iter()).into_iter();
    let paths = (paths.map(|word| Path::parse(word, &mut budget))).collect::<Result<Vec<_>>>()?;
    let Some(document) = tx.json(key)? else {
        tx.reply.null();
        return Ok(());
    };
    budget.allow_for(document.text_len());
    let is_legacy = paths.iter().all(|path| path.is_legacy);
    let mut by_path = Vec::new();
    for path in &paths {
        let matches = select::find(document.root(), &path.segments, &mut budget)?;
        let found = Found::new(matches, is_legacy).ok_or_else(|| path.not_found(""))?;
        by_path.push((path.text, found));
    }
    match is_single {
        true => by_path[0].1.write(layout, tx.reply),
        false => Found::ByPath(by_path).write(layout, tx.reply),
    }
}

/// A key of another type gives nil, as in `MGET`.
pub fn mget(tx: &mut Txn, mut args: Args) -> Result {
    let keys = args.split_off(args.len() - 1).ok_or(CommandError::SYNTAX)?;
    let mut target = Target::new(b"", args.next())?;
    tx.reply.array(keys.len());
    let mut seen = HashSet::default();
    for key in keys {
        let document = tx.json(key).ok().flatten();
        // A document adds to the budget once, however often it is named.
        let matches = document.map(|document| {
            if seen.insert(key) {
                return target.find(document);
            }
            select::find(document.root(), &target.path.segments, &mut target.budget)
        });
        let matches = matches.transpose()?;
        match matches.and_then(|matches| Found::new(matches, target.path.is_legacy)) {
            _ if tx.reply.overflowed() => break,
            Some(found) => found.write(Layout::default(), tx.reply)?,
            None => tx.reply.null(),
        }
    }
    Ok(())
}

/// Text that grows only as far as the reply that it is meant for has room.
struct Bounded<'r> {
    bytes: Vec<u8>,
    reply: &'r mut Reply,
}

impl io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.reply.has_room(self.bytes.len() + bytes.len()) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The white space that `JSON.GET` was asked for.
#[derive(Default)]
struct Layout<'a> {
    indent: &'a [u8],
    newline: &'a [u8],
    space: &'a [u8],
    depth: usize,
    is_empty: bool,
}

impl Layout<'_> {
    fn open<W: ?Sized + io::Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        (self.depth, self.is_empty) = (self.depth + 1, true);
        out.write_all(bracket)
    }

    fn child<W: ?Sized + io::Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.is_empty = false;
        out.write_all(if is_first { b"" } else { b"," })?;
        self.break_line(out)
    }

    fn close<W: ?Sized + io::Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if !std::mem::take(&mut self.is_empty) {
            self.break_line(out)?;
        }
        out.write_all(bracket)
    }

    fn break_line<W: ?Sized + io::Write>(&self, out: &mut W) -> io::Result<()> {
        out.write_all(self.newline)?;
        let levels = if self.indent.is_empty() {
            0
        } else {
            self.depth
        };
        (0..levels).try_for_each(|_| out.write_all(self.indent))
    }
}

impl Formatter for Layout<'_> {
    fn begin_array<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.child(out, first)
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.child(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b":")?;
        out.write_all(self.space)
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
