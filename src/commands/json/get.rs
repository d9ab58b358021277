//! `JSON.GET` and `JSON.MGET` reply with JSON text.

use std::io;

use foldhash::HashSet;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::budget::PathBudget;
use super::key_path::KeyPath;
use super::path::JsonPath;
use super::select;
use crate::commands::args::distinct;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::resp::Reply;
use crate::store::json::JsonValue;

#[derive(Serialize)]
#[serde(untagged)]
enum Selection<'v> {
    First(&'v JsonValue),
    All(Vec<&'v JsonValue>),
    ByPath(#[serde(serialize_with = "as_object")] Vec<(&'v str, Self)>),
}

fn as_object<S: serde::Serializer>(
    pairs: &[(&str, Selection)],
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(path, found)| (path, found)))
}

impl<'v> Selection<'v> {
    fn new(matches: Vec<&'v JsonValue>, is_legacy: bool) -> Option<Self> {
        if is_legacy {
            matches.first().copied().map(Self::First)
        } else {
            Some(Self::All(matches))
        }
    }

    fn write(&self, layout: TextLayout, reply: &mut Reply) -> Result {
        let mut text = BoundedText {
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
    let mut layout = TextLayout::default();
    let mut words = Vec::new();
    while !args.is_empty() {
        if args.keyword("INDENT") {
            layout.indent = args.bytes()?;
        } else if args.keyword("NEWLINE") {
            layout.newline = args.bytes()?;
        } else if args.keyword("SPACE") {
            layout.space = args.bytes()?;
        } else if args.keyword("NOESCAPE") {
            // Old clients send this option. It changes nothing, since only what must be is escaped.
        } else {
            words.push(args.bytes()?);
        }
    }
    if words.is_empty() {
        words.push(b".");
    }
    let is_single = words.len() == 1;
    let mut budget = PathBudget::new();
    let paths = distinct(words.into_iter()).into_iter();
    let paths = paths
        .map(|word| JsonPath::parse(word, &mut budget))
        .collect::<Result<Vec<_>>>()?;
    let Some(document) = tx.json(key)? else {
        tx.reply.null();
        return Ok(());
    };
    budget.allow_for(document.text_len());
    let is_legacy = paths.iter().all(|path| path.is_legacy);
    let mut by_path = Vec::new();
    for path in &paths {
        let matches = select::find(document.root(), &path.segments, &mut budget)?;
        let found = Selection::new(matches, is_legacy).ok_or_else(|| path.not_found(""))?;
        by_path.push((path.text, found));
    }
    if is_single {
        by_path[0].1.write(layout, tx.reply)
    } else {
        Selection::ByPath(by_path).write(layout, tx.reply)
    }
}

/// A key of another type gives nil, as in `MGET`.
pub fn mget(tx: &mut Txn, mut args: Args) -> Result {
    let keys = args.split_off(args.len() - 1).ok_or(CommandError::SYNTAX)?;
    let mut key_path = KeyPath::new(b"", args.next())?;
    tx.reply.array(keys.len());
    let mut seen = HashSet::default();
    for key in keys {
        let document = tx.json(key).ok().flatten();
        // A document adds to the budget once, however often it is named.
        let matches = document.map(|document| {
            if seen.insert(key) {
                return key_path.find(document);
            }
            select::find(
                document.root(),
                &key_path.path.segments,
                &mut key_path.budget,
            )
        });
        let matches = matches.transpose()?;
        match matches.and_then(|matches| Selection::new(matches, key_path.path.is_legacy)) {
            _ if tx.reply.overflowed() => break,
            Some(found) => found.write(TextLayout::default(), tx.reply)?,
            None => tx.reply.null(),
        }
    }
    Ok(())
}

/// A text buffer that grows only as far as the reply that it is meant for has room.
struct BoundedText<'r> {
    bytes: Vec<u8>,
    reply: &'r mut Reply,
}

impl io::Write for BoundedText<'_> {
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
struct TextLayout<'a> {
    indent: &'a [u8],
    newline: &'a [u8],
    space: &'a [u8],
    depth: usize,
    is_empty: bool,
}

impl TextLayout<'_> {
    fn open<W: ?Sized + io::Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        self.is_empty = true;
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
        for _ in 0..levels {
            out.write_all(self.indent)?;
        }
        Ok(())
    }
}

impl Formatter for TextLayout<'_> {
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
