//! Ops are printed here, in each of `dump`'s formats.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::io::{self, Write};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::Serialize;
use wal_tools::{Cursor, Event, EventSink, Omission, Time, serialize_bytes};

use crate::args::Format;
use crate::escape::{Quoted, line, write_json_line};
use crate::output::Stdout;

const FOLLOW_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// No more keys than this are listed as left out.
const LEFT_OUT_MAX: usize = 100_000;
/// A longer name is cut off in that list.
const NAME_BYTES_MAX: usize = 1024;

/// The printer writes a dump's events to standard output, and its omissions to standard error.
pub struct Printer<'a> {
    out: &'a mut Stdout,
    format: Format,
    selected_db: Option<u8>,
    is_whole: bool,
    /// The hashes of what has been listed as left out, since a log can hold many writes to one key.
    listed: HashSet<u64>,
    unlisted_count: u64,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Stdout, format: Format) -> Self {
        Self {
            out,
            format,
            selected_db: None,
            is_whole: true,
            listed: HashSet::new(),
            unlisted_count: 0,
        }
    }

    /// Returns whether the dump has had no omission so far.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn finish(self) -> io::Result<()> {
        self.out.flush()?;
        if self.unlisted_count > 0 {
            write_error_line(&format!("left out: {} more", self.unlisted_count))?;
        }
        Ok(())
    }

    fn write_resp(&mut self, event: &Event) -> io::Result<()> {
        if self.selected_db.replace(event.db) != Some(event.db) {
            write_command(self.out, &["SELECT", &event.db.to_string()])?;
        }
        for command in &event.commands {
            write_command(self.out, command)?;
        }
        Ok(())
    }
}

impl EventSink for Printer<'_> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match self.format {
            Format::Text => write_text(self.out, event),
            Format::Json => write_json_line(self.out, &JsonEvent::of(event)),
            Format::Resp => self.write_resp(event),
        }
    }

    fn omission(&mut self, omission: &Omission) -> io::Result<()> {
        self.is_whole = false;
        let text = match *omission {
            Omission::NotCovered(ref range) => format!("missing: {range}"),
            Omission::Damage(ref damage) => format!("damage: {damage}"),
            Omission::Unreadable(range) => format!("unreadable: {range}"),
            Omission::LeftOut { db, name, what } => {
                let hash = self.listed.hasher().hash_one((db, name, what));
                if self.listed.contains(&hash) {
                    return Ok(());
                }
                if self.listed.len() == LEFT_OUT_MAX {
                    self.unlisted_count += 1;
                    return Ok(());
                }
                self.listed.insert(hash);
                let database = db.map(|db| format!("db{db} ")).unwrap_or_default();
                let (shown, rest) = name.split_at(name.len().min(NAME_BYTES_MAX));
                let dots = if rest.is_empty() { "" } else { "..." };
                format!("left out: {database}{}{dots}, {what}", Quoted(shown))
            }
        };
        write_error_line(&text)
    }

    fn wait(&mut self) -> io::Result<bool> {
        self.out.flush()?;
        // Asking for no events still reports a pipe whose reader has gone.
        let mut stdout = [PollFd::new(self.out.get_ref(), PollFlags::empty())];
        match poll(&mut stdout, Some(&FOLLOW_INTERVAL)) {
            Err(Errno::INTR) => Ok(true),
            closed => Ok(closed? == 0),
        }
    }
}

/// A closed standard output ends a dump without an error. A closed standard error must not.
fn write_error_line(text: &str) -> io::Result<()> {
    let written = io::stderr().write_all((line(text) + "\n").as_bytes());
    written.map_err(io::Error::other)
}

pub fn write_text(out: &mut impl Write, event: &Event) -> io::Result<()> {
    let time = event.point.time;
    let cursor = event.point.cursor;
    write!(out, "{time} {cursor} db{} {}", event.db, event.change_type)?;
    if event.cause != "command" {
        write!(out, " ({})", event.cause)?;
    }
    for (index, command) in event.commands.iter().enumerate() {
        if index > 0 {
            out.write_all(b" ;")?;
        }
        for word in command {
            write!(out, " {}", Quoted(word))?;
        }
    }
    if let Some(note) = &event.note {
        if let Some(key) = event.key {
            write!(out, " {}", Quoted(key))?;
        }
        write!(out, " # {note}")?;
    }
    out.write_all(b"\n")
}

fn write_command(out: &mut impl Write, words: &[impl AsRef<[u8]>]) -> io::Result<()> {
    write!(out, "*{}\r\n", words.len())?;
    for word in words.iter().map(AsRef::as_ref) {
        write!(out, "${}\r\n", word.len())?;
        out.write_all(word)?;
        out.write_all(b"\r\n")?;
    }
    Ok(())
}

/// This is the shape of an event in JSON output.
#[derive(Serialize)]
pub struct JsonEvent<'a> {
    cursor: Cursor,
    time: Time,
    db: u8,
    r#type: &'static str,
    key: Option<Bytes<'a>>,
    cause: &'static str,
    commands: Vec<Vec<Bytes<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'a str>,
}

#[derive(Serialize)]
struct Bytes<'a>(#[serde(serialize_with = "serialize_bytes")] &'a [u8]);

impl<'a> JsonEvent<'a> {
    pub fn of(event: &'a Event) -> Self {
        let commands = event.commands.iter();
        Self {
            cursor: event.point.cursor,
            time: event.point.time,
            db: event.db,
            r#type: event.change_type,
            key: event.key.map(Bytes),
            cause: event.cause,
            note: event.note.as_deref(),
            commands: commands
                .map(|words| words.iter().map(|word| Bytes(word)).collect())
                .collect(),
        }
    }
}
