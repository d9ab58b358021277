//! This module holds one connection's subscriptions to Sentinel's events, and writes its messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::watch;

use super::events::{Event, events_between};
use crate::coordinator::sentinel_view::{SentinelState, SentinelView};
use crate::glob::Glob;
use crate::resp::Reply;

const CHANNELS_MAX: usize = 1024;
const CHANNEL_BYTES_MAX: usize = 1024;
/// Patterns have lower limits than channels, because a compiled pattern can take kilobytes, and each
/// one is tried on every event.
const PATTERNS_MAX: usize = 64;
const PATTERN_BYTES_MAX: usize = 256;

/// A subscription names either one channel, or a pattern of channels.
#[derive(Clone, Copy)]
pub enum SubscriptionKind {
    Channel,
    Pattern,
}

/// These are the subscriptions of one connection. However slowly its client reads, they hold only one
/// view and the events of one difference.
pub struct Subscriptions {
    channels: BTreeSet<String>,
    patterns: BTreeMap<String, Glob>,
    views: watch::Receiver<Arc<SentinelView>>,
    /// The view that the client knows once it has all of `pending`. This is `None` while the
    /// connection has no subscription.
    known: Option<Arc<SentinelView>>,
    pending: std::vec::IntoIter<Event>,
}

impl Subscriptions {
    pub fn new(state: &SentinelState) -> Self {
        Self {
            channels: BTreeSet::new(),
            patterns: BTreeMap::new(),
            views: state.views.subscribe(),
            known: None,
            pending: Default::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    fn count(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    /// Runs `SUBSCRIBE` or `PSUBSCRIBE`. A command that would exceed a limit subscribes to nothing.
    pub fn subscribe(
        &mut self,
        kind: SubscriptionKind,
        names: &[&str],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let (noun, count, count_max, bytes_max) = match kind {
            SubscriptionKind::Channel => {
                let count = self.channels.len();
                ("channels", count, CHANNELS_MAX, CHANNEL_BYTES_MAX)
            }
            SubscriptionKind::Pattern => {
                let count = self.patterns.len();
                ("patterns", count, PATTERNS_MAX, PATTERN_BYTES_MAX)
            }
        };
        let added = names.iter().filter(|name| !self.contains(kind, name));
        if names.len() > count_max
            || count + added.count() > count_max
            || names.iter().any(|name| name.len() > bytes_max)
        {
            return Err(format!(
                "ERR a connection to a coordinator can subscribe to at most {count_max} {noun}, of \
                 at most {bytes_max} bytes each"
            ));
        }
        for &name in names {
            let verb = match kind {
                SubscriptionKind::Channel => {
                    self.channels.insert(name.into());
                    "subscribe"
                }
                SubscriptionKind::Pattern => {
                    let glob = Glob::new(name.as_bytes());
                    let glob = glob.expect("only a much longer pattern can be too complex");
                    self.patterns.insert(name.into(), glob);
                    "psubscribe"
                }
            };
            self.confirm(verb, Some(name), reply);
        }
        self.known
            .get_or_insert_with(|| self.views.borrow_and_update().clone());
        Ok(())
    }

    fn contains(&self, kind: SubscriptionKind, name: &str) -> bool {
        match kind {
            SubscriptionKind::Channel => self.channels.contains(name),
            SubscriptionKind::Pattern => self.patterns.contains_key(name),
        }
    }

    /// Runs `UNSUBSCRIBE` or `PUNSUBSCRIBE`. Without names it ends all subscriptions of the kind.
    pub fn unsubscribe(&mut self, kind: SubscriptionKind, names: &[&str], reply: &mut Reply) {
        let (verb, all) = match kind {
            SubscriptionKind::Channel => ("unsubscribe", Vec::from_iter(self.channels.clone())),
            SubscriptionKind::Pattern => ("punsubscribe", self.patterns.keys().cloned().collect()),
        };
        let all = Vec::from_iter(all.iter().map(String::as_str));
        let names = if names.is_empty() { &all } else { names };
        if names.is_empty() {
            self.confirm(verb, None, reply);
        }
        for &name in names {
            match kind {
                SubscriptionKind::Channel => self.channels.remove(name),
                SubscriptionKind::Pattern => self.patterns.remove(name).is_some(),
            };
            self.confirm(verb, Some(name), reply);
        }
        if self.is_empty() {
            self.clear();
        }
    }

    /// Ends all subscriptions without a reply.
    pub fn clear(&mut self) {
        self.channels.clear();
        self.patterns.clear();
        self.known = None;
        self.pending = Default::default();
    }

    fn confirm(&self, verb: &str, name: Option<&str>, reply: &mut Reply) {
        reply.push(3);
        reply.bulk(verb);
        reply.bulk_or_null(name);
        reply.count(self.count());
    }

    /// Waits for the next event, and writes a message for each subscription that it matches. The call
    /// is cancel safe, and never returns while there is no subscription.
    pub async fn deliver_next(&mut self, reply: &mut Reply) {
        let Some(known) = &mut self.known else {
            return std::future::pending().await;
        };
        let Event { channel, payload } = loop {
            if let Some(event) = self.pending.next() {
                break event;
            }
            let changed = self.views.changed().await;
            changed.expect("the coordinator outlives its connections");
            let latest = self.views.borrow_and_update().clone();
            self.pending = events_between(known, &latest).into_iter();
            *known = latest;
        };
        if self.channels.contains(channel) {
            write_message(&["message", channel, &payload], reply);
        }
        for (pattern, glob) in &self.patterns {
            if glob.matches(channel.as_bytes()) {
                write_message(&["pmessage", pattern, channel, &payload], reply);
            }
        }
    }
}

fn write_message(words: &[&str], reply: &mut Reply) {
    reply.push(words.len());
    for word in words {
        reply.bulk(word);
    }
}
