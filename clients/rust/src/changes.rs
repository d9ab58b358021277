//! A change stream merges all shards' feeds, keeping each key's order across slot migrations.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::directory::Directory;
use crate::error::unsent;
use crate::feed::{Feed, Item, Point, SNAPSHOT, parse_cursor, split_group};
use crate::{Client, Error, Event, EventKind, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// A change stream starts at one of these points.
#[derive(Clone, Debug, Default)]
pub enum Start {
    #[default]
    Now,
    /// The stream delivers all existing data, and then its changes.
    Snapshot,
    /// The stream resumes after a saved position.
    After(String),
}

/// The payload is what each change carries beside its key.
#[derive(Clone, Copy, Debug, Default)]
pub enum Payload {
    #[default]
    None,
    Values,
    Effects,
}

/// These options choose where a change stream starts and what it delivers.
#[derive(Clone, Debug, Default)]
pub struct ChangeOptions {
    pub start: Start,
    /// A glob for the keys.
    pub matching: Option<Vec<u8>>,
    pub types: Vec<String>,
    pub payload: Payload,
    pub committed: bool,
}

impl ChangeOptions {
    fn words(&self) -> Vec<Vec<u8>> {
        let mut words = Vec::new();
        if let Some(glob) = &self.matching {
            words.extend(["MATCH".into(), glob.clone()]);
        }
        if !self.types.is_empty() {
            words.extend(["TYPES".into(), self.types.join(",").into()]);
        }
        match self.payload {
            Payload::None => {}
            Payload::Values => words.push("VALUES".into()),
            Payload::Effects => words.push("EFFECTS".into()),
        }
        words.extend(self.committed.then(|| "COMMITTED".into()));
        words
    }
}

struct FeedState {
    shard: String,
    items: mpsc::Receiver<Item>,
    /// The feed waits until this shard has been delivered up to this point.
    mark: Option<(String, Point)>,
}

/// A change stream ends only after an error. Cancelling the wait for an event loses no event.
pub struct ChangeStream {
    directory: Arc<Directory>,
    options: Vec<Vec<u8>>,
    sources: Vec<FeedState>,
    /// How far each shard has been delivered. Removed shards stay, as later marks may name them.
    cursors: BTreeMap<String, Option<String>>,
    missed_at: HashMap<String, u64>,
    position: Option<String>,
    published_at: Instant,
    refresher: JoinHandle<()>,
    has_failed: bool,
}

fn beginning(shard: &str) -> String {
    format!("0:{}:0", split_group(shard).1)
}

impl Client {
    /// Streams the changes of all shards. Returns once every shard's subscription has begun.
    pub async fn changes(&self, options: ChangeOptions) -> Result<ChangeStream> {
        let directory = Arc::new(Directory::new(self.0.clone()));
        directory.refresh().await;
        let mut stream = ChangeStream {
            refresher: tokio::spawn(directory.clone().refresh_periodically()),
            directory,
            options: options.words(),
            sources: Vec::new(),
            cursors: BTreeMap::new(),
            missed_at: HashMap::new(),
            position: None,
            published_at: Instant::now(),
            has_failed: false,
        };
        let subscribing = spawn_blocking(move || stream.subscribe(&options.start).map(|()| stream));
        subscribing.await.expect("subscribing does not panic")
    }
}

impl ChangeStream {
    /// The position of the latest event, or the position at which the stream began.
    pub fn last_position(&self) -> Option<&str> {
        self.position.as_deref()
    }

    pub async fn next(&mut self) -> Option<Result<Event>> {
        poll_fn(|context| self.poll_event(context)).await
    }

    fn subscribe(&mut self, start: &Start) -> Result<()> {
        if let Some(problem) = self.directory.state().problem.clone() {
            return Err(problem.into());
        }
        let addresses = self.directory.state().addresses.clone();
        if let Start::After(position) = start {
            for cursor in position.split(',') {
                let invalid = || Error::Invalid("not a position of a change stream".into());
                let (shard, _) = parse_cursor(cursor).ok_or_else(invalid)?;
                self.cursors
                    .insert(shard, Some(split_group(cursor).1.into()));
            }
            if !self
                .cursors
                .keys()
                .any(|shard| addresses.contains_key(shard))
            {
                return Err(Error::Resync(
                    "none of the position's shards is here".into(),
                ));
            }
        }
        for (shard, address) in addresses {
            let mut feed = match start {
                Start::Now => self.add(&shard, "NOW"),
                Start::Snapshot => self.add(&shard, SNAPSHOT),
                Start::After(_) => self.resume(&shard),
            };
            self.cursors
                .insert(shard, feed.subscribe(address).map_err(unsent)?);
            feed.start();
        }
        self.position = self.current_position();
        Ok(())
    }

    fn add(&mut self, shard: &str, start: &str) -> Feed {
        let (feed, items) = Feed::new(shard, start, self.options.clone(), self.directory.clone());
        self.sources.push(FeedState {
            shard: shard.into(),
            items,
            mark: None,
        });
        feed
    }

    fn resume(&mut self, shard: &str) -> Feed {
        let cursor = self.cursors.entry(shard.into()).or_default();
        let start = cursor.get_or_insert_with(|| beginning(shard)).clone();
        self.add(shard, &start)
    }

    fn follows(&self, shard: &str) -> bool {
        self.sources.iter().any(|source| source.shard == shard)
    }

    fn poll_event(&mut self, context: &mut Context) -> Poll<Option<Result<Event>>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        self.directory.consumer.register(context.waker());
        let kind = self
            .take_event(context)
            .inspect_err(|_| self.has_failed = true)?;
        let position = self.current_position();
        let is_due = self.position.is_none() || self.published_at.elapsed() >= PROGRESS_INTERVAL;
        let has_advanced = is_due && position.is_some() && position != self.position;
        let Some(kind) = kind.or(has_advanced.then_some(EventKind::Progress)) else {
            return Poll::Pending;
        };
        self.position.clone_from(&position);
        self.published_at = Instant::now();
        Poll::Ready(Some(Ok(Event { kind, position })))
    }

    fn take_event(&mut self, context: &mut Context) -> Result<Option<EventKind>> {
        let state = self.directory.state();
        let new: Vec<_> = state
            .addresses
            .keys()
            .filter(|shard| !self.follows(shard))
            .cloned()
            .collect();
        drop(state);
        for shard in &new {
            self.resume(shard).start();
        }
        // The feeds take turns, until every one of them has had nothing to deliver.
        let mut idle = 0;
        while idle < self.sources.len() {
            self.sources.rotate_left(1);
            idle += 1;
            if let Some((shard, point)) = self.sources[0].mark.clone()
                && !self.has_reached(shard, point)?
            {
                continue;
            }
            let source = &mut self.sources[0];
            source.mark = None;
            let Poll::Ready(item) = source.items.poll_recv(context) else {
                continue;
            };
            idle = 0;
            match item.expect("a feed says why it ends") {
                Item::After { shard, point } => source.mark = Some((shard, point)),
                Item::ShardRemoved => drop(self.sources.remove(0)),
                Item::Failed(error) => return Err(error),
                Item::Step(cursor, event) => {
                    self.cursors.insert(source.shard.clone(), cursor);
                    if event.is_some() {
                        return Ok(event);
                    }
                }
            }
        }
        Ok(None)
    }

    fn has_reached(&mut self, shard: String, point: Point) -> Result<bool> {
        let cursor = self
            .cursors
            .get(&shard)
            .and_then(|cursor| parse_cursor(cursor.as_ref()?));
        // Compares the generations too, because a failover reuses sequence numbers.
        if cursor.is_some_and(|(_, reached)| reached.0 >= point.0 && reached.1 >= point.1) {
            return Ok(true);
        }
        if !self.follows(&shard) {
            // The shard may be new, and the refresh under way may have begun before it joined.
            let refreshes = self.directory.state().complete_refreshes;
            if refreshes >= *self.missed_at.entry(shard.clone()).or_insert(refreshes) + 2 {
                return Err(Error::Resync(format!(
                    "shard {shard} was removed before all its changes were read"
                )));
            }
            self.directory.refresh_requested.notify_one();
        }
        Ok(false)
    }

    fn current_position(&self) -> Option<String> {
        let cursors = self.cursors.iter();
        let named = cursors
            .map(|(shard, cursor)| Some(format!("{}{}", split_group(shard).0, cursor.as_ref()?)));
        Some(named.collect::<Option<Vec<_>>>()?.join(","))
    }
}

impl futures_util::Stream for ChangeStream {
    type Item = Result<Event>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_event(context)
    }
}

impl Drop for ChangeStream {
    fn drop(&mut self) {
        self.refresher.abort();
    }
}
