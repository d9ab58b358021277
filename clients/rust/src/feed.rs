//! A feed reads one shard's changes, and resumes when its connection breaks.
//!
//! Each feed has a thread, because only the blocking connection of redis-rs can leave messages
//! unread, and so make the server wait for a slow consumer.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{ParsingError, ProtocolVersion, RedisResult, Value, cmd, from_redis_value};
use tokio::sync::mpsc;

use crate::directory::{Directory, RETRY_DELAY};
use crate::error::{RESYNC, coded, unsent};
use crate::links::{self, PROBE_TIMEOUT};
use crate::settings::Address;
use crate::{Change, Error, EventKind, Result};

pub const SNAPSHOT: &str = "SNAPSHOT";
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// The server sends a heartbeat every second.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The server sends no heartbeats while it writes or reads a snapshot.
const SNAPSHOT_READ_TIMEOUT: Duration = Duration::from_secs(600);
/// A connection that has lasted this long resets the retry timeout.
const HEALTHY_AFTER: Duration = Duration::from_secs(1);
const SNAPSHOT_BATCH_SIZE: usize = 1000;
const QUEUE_CAPACITY: usize = 256;

/// A point in a shard's log is a generation and a sequence number.
pub type Point = (u64, u64);

/// A feed sends these items to its change stream.
pub enum Item {
    /// The feed has reached the cursor, which is `None` within a snapshot.
    Step(Option<String>, Option<EventKind>),
    /// The feed's next items must wait until `shard` has been delivered up to `point`.
    After {
        shard: String,
        point: Point,
    },
    /// The shard's group has been removed.
    ShardRemoved,
    Failed(Error),
}

/// Splits a shard's name or a cursor after the group's slash, if it has one.
pub fn split_group(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

/// Turns the cursor `group/generation:shard:sequence` into `group/shard` and the point.
pub fn parse_cursor(cursor: &str) -> Option<(String, Point)> {
    let (group, rest) = split_group(cursor);
    let numbers: Option<Vec<u64>> = rest.split(':').map(|part| part.parse().ok()).collect();
    let [generation, shard, sequence] = numbers?[..] else {
        return None;
    };
    Some((format!("{group}{shard}"), (generation, sequence)))
}

/// A feed is the subscription to one shard's changes.
pub struct Feed {
    shard: String,
    /// The cursor of the last whole record that has been queued.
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
        let (items, receiver) = mpsc::channel(QUEUE_CAPACITY);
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

    /// Subscribes to the shard's changes, and returns the cursor to resume from.
    pub fn subscribe(&mut self, address: Address) -> RedisResult<Option<String>> {
        let client = links::client(
            self.directory.topology.settings(),
            &address,
            ProtocolVersion::RESP2,
        )?;
        let mut link = client.get_connection_with_timeout(PROBE_TIMEOUT)?;
        link.set_read_timeout(Some(if self.is_in_snapshot {
            SNAPSHOT_READ_TIMEOUT
        } else {
            READ_TIMEOUT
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
        // A cursor from before a failover is kept until the `rewound` event has been delivered.
        if !self.cursor.starts_with(|first| matches!(first, '1'..='9')) {
            self.cursor = reply;
        }
        self.link = Some((address, link));
        Ok((!self.is_in_snapshot).then(|| self.cursor.clone()))
    }

    pub fn start(mut self) {
        std::thread::spawn(move || {
            let last = self
                .follow()
                .map_or_else(Item::Failed, |()| Item::ShardRemoved);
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
                > RETRY_TIMEOUT
            {
                return Err(unsent(error).into());
            }
            self.directory.refresh_requested.notify_one();
            std::thread::sleep(RETRY_DELAY);
        }
        Ok(())
    }

    /// Returns when the stream is dropped, or the shard has another primary.
    fn read(&mut self, address: &Address, mut link: redis::Connection) -> RedisResult<()> {
        let mut record = self.cursor.clone();
        let mut changes = Vec::new();
        let began = Instant::now();
        while !self.items.is_closed() {
            let (kind, text, change) = parse_message(link.recv_response()?.extract_error()?)?;
            if began.elapsed() > HEALTHY_AFTER {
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
                    link.set_read_timeout(Some(READ_TIMEOUT))?;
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
                    if self.is_in_snapshot && changes.len() == SNAPSHOT_BATCH_SIZE {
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
        // Sending fails only once the stream is dropped, which also ends the feed's loops.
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
