//! Reads one shard's feed, and resumes it when it breaks.
//!
//! It has a thread, since only the driver's blocking connection can leave messages unread, and so
//! make the server wait for a slow consumer.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{ParsingError, ProtocolVersion, RedisResult, Value, cmd, from_redis_value};
use tokio::sync::mpsc;

use crate::directory::{Directory, PAUSE};
use crate::error::{RESYNC, coded, unsent};
use crate::links::{self, PROBE_TIMEOUT};
use crate::settings::Address;
use crate::{Change, Error, EventKind, Result};

pub const SNAPSHOT: &str = "SNAPSHOT";
const PATIENCE: Duration = Duration::from_secs(60);
/// Heartbeats come each second.
const SILENCE: Duration = Duration::from_secs(10);
/// But not while a snapshot is being written or read.
const SNAPSHOT_SILENCE: Duration = Duration::from_secs(600);
const SOUND_AFTER: Duration = Duration::from_secs(1);
const SNAPSHOT_PART: usize = 1000;
const QUEUED: usize = 256;

/// A generation and a sequence number.
pub type Point = (u64, u64);

pub enum Item {
    /// The feed has reached the cursor, which is `None` within a snapshot.
    Step(Option<String>, Option<EventKind>),
    /// What follows must wait until `shard` has been delivered up to `point`.
    After {
        shard: String,
        point: Point,
    },
    /// The shard's group has been removed.
    Gone,
    Failed(Error),
}

/// Splits a shard's name or a cursor after the group's slash, if it has one.
pub fn split_group(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

/// `group/generation:shard:sequence` gives `group/shard` and the point.
pub fn parse_cursor(cursor: &str) -> Option<(String, Point)> {
    let (group, rest) = split_group(cursor);
    let numbers: Option<Vec<u64>> = rest.split(':').map(|part| part.parse().ok()).collect();
    let [generation, shard, sequence] = numbers?[..] else {
        return None;
    };
    Some((format!("{group}{shard}"), (generation, sequence)))
}

pub struct Feed {
    shard: String,
    /// That of the last whole record that has been queued.
    cursor: String,
    is_in_snapshot: bool,
    options: Vec<Vec<u8>>,
    directory: Arc<Directory>,
    link: Option<(Address, redis::Connection)>,
    failing_since: Option<Instant>,
    items: mpsc::Sender<Item>,
}

impl Feed {
    pub fn new(
        shard: &str,
        start: &str,
        options: Vec<Vec<u8>>,
        directory: Arc<Directory>,
    ) -> (Self, mpsc::Receiver<Item>) {
        let (items, receiver) = mpsc::channel(QUEUED);
        let feed = Self {
            shard: shard.into(),
            cursor: start.into(),
            is_in_snapshot: start == SNAPSHOT,
            options,
            directory,
            link: None,
            failing_since: None,
            items,
        };
        (feed, receiver)
    }

    /// Gives the cursor to resume from.
    pub fn subscribe(&mut self, address: Address) -> RedisResult<Option<String>> {
        let client = links::client(
            self.directory.topology.settings(),
            &address,
            ProtocolVersion::RESP2,
        )?;
        let mut link = client.get_connection_with_timeout(PROBE_TIMEOUT)?;
        link.set_read_timeout(Some(if self.is_in_snapshot {
            SNAPSHOT_SILENCE
        } else {
            SILENCE
        }))?;
        let mut command = cmd("CHANGES");
        command
            .arg(&["SUBSCRIBE", "FROM", &self.cursor, "MARKS"])
            .arg(&self.options);
        let reply = command
            .query(&mut link)
            .map_err(|error| match error.detail() {
                Some(why) if why.contains("generation is unknown") => self.resync(why),
                _ => error,
            })?;
        // A cursor from before a failover stays until `rewound` has been passed on.
        if !self.cursor.starts_with(|first| matches!(first, '1'..='9')) {
            self.cursor = reply;
        }
        self.link = Some((address, link));
        Ok((!self.is_in_snapshot).then(|| self.cursor.clone()))
    }

    pub fn start(mut self) {
        std::thread::spawn(move || {
            let last = self.follow().map_or_else(Item::Failed, |()| Item::Gone);
            self.put(last);
        });
    }

    fn follow(&mut self) -> Result<()> {
        while !self.items.is_closed() {
            let outcome = match self.link.take() {
                Some((address, link)) => self.read(&address, link),
                None => match self.directory.locate(&self.shard) {
                    Ok(None) => break,
                    Ok(Some(address)) => self.subscribe(address).map(drop),
                    Err(error) => Err(error),
                },
            };
            let Err(error) = outcome else { continue };
            let shard = &self.shard;
            if error.code() == Some(RESYNC) {
                return Err(error.into());
            }
            if self.is_in_snapshot {
                return Err(Error::Resync(format!(
                    "the snapshot of shard {shard} broke off: {error}"
                )));
            }
            if self
                .failing_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                > PATIENCE
            {
                return Err(unsent(error).into());
            }
            self.directory.survey_wanted.notify_one();
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Returns when the stream is dropped, or the shard has another primary.
    fn read(&mut self, address: &Address, mut link: redis::Connection) -> RedisResult<()> {
        let (mut record, mut changes) = (self.cursor.clone(), Vec::new());
        let began = Instant::now();
        while !self.items.is_closed() {
            let (kind, text, change) = parse_message(link.recv_response()?.extract_error()?)?;
            if began.elapsed() > SOUND_AFTER {
                self.failing_since = None;
            }
            if kind == "resync" {
                return Err(self.resync(&text));
            }
            if self.is_in_snapshot && change.is_some() && changes.is_empty() {
                record.clone_from(&text);
            }
            if change.is_none() || text != record {
                if take(&mut self.is_in_snapshot) {
                    link.set_read_timeout(Some(SILENCE))?;
                }
                if !changes.is_empty() {
                    self.advance(record, Some(self.transaction(&mut changes)));
                }
                record = text.clone();
            }
            match (kind.as_str(), change) {
                (_, Some(change)) if change.kind == "moved" => {
                    let (first, last) = parse_slots(&change).ok_or_else(malformed)?;
                    self.advance(
                        text,
                        Some(EventKind::Moved {
                            shard: self.shard.clone(),
                            first,
                            last,
                        }),
                    );
                }
                (_, Some(change)) => {
                    if self.is_in_snapshot && changes.len() == SNAPSHOT_PART {
                        self.put(Item::Step(None, Some(self.transaction(&mut changes))));
                    }
                    changes.push(change);
                }
                ("rewound", _) => {
                    let (shard, cursor) = (self.shard.clone(), text.clone());
                    self.advance(text, Some(EventKind::Rewound { shard, cursor }));
                }
                ("after", _) => {
                    let group = if text.contains('/') {
                        ""
                    } else {
                        split_group(&self.shard).0
                    };
                    let (shard, point) =
                        parse_cursor(&format!("{group}{text}")).ok_or_else(malformed)?;
                    self.put(Item::After { shard, point });
                }
                ("cursor", _) => {
                    self.advance(text, None);
                    if self.directory.locate(&self.shard)?.as_ref() != Some(address) {
                        break;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn resync(&self, why: &str) -> redis::RedisError {
        coded(RESYNC, format_args!("shard {}: {why}", self.shard))
    }

    fn transaction(&self, changes: &mut Vec<Change>) -> EventKind {
        EventKind::Transaction {
            shard: self.shard.clone(),
            changes: take(changes),
        }
    }

    fn advance(&mut self, cursor: String, event: Option<EventKind>) {
        self.cursor.clone_from(&cursor);
        self.put(Item::Step(Some(cursor), event));
    }

    fn put(&self, item: Item) {
        // It fails only once the stream is dropped, which ends the loops.
        let _ = self.items.blocking_send(item);
    }
}

fn malformed() -> ParsingError {
    "malformed message in a change feed".into()
}

fn parse_message(message: Value) -> Result<(String, String, Option<Change>), ParsingError> {
    let mut words = from_redis_value::<Vec<Value>>(message)?.into_iter();
    let mut next = || words.next().unwrap_or(Value::Nil);
    let (word, text): (String, _) = (from_redis_value(next())?, from_redis_value(next())?);
    if word != "change" {
        return Ok((word, text, None));
    }
    let (db, kind, key) = (
        from_redis_value(next())?,
        from_redis_value(next())?,
        from_redis_value(next())?,
    );
    let (value, effects) = match next() {
        list @ Value::Array(_) => (None, from_redis_value(list)?),
        other => (from_redis_value(other)?, Vec::new()),
    };
    Ok((
        word,
        text,
        Some(Change {
            db,
            kind,
            key,
            value,
            effects,
        }),
    ))
}

fn parse_slots(moved: &Change) -> Option<(u16, u16)> {
    let (first, last) = str::from_utf8(moved.key.as_ref()?).ok()?.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
}
