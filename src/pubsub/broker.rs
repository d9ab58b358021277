//! The broker knows which clients are subscribed to which channels and patterns. None of this is
//! stored.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{RwLock, RwLockReadGuard};

use super::message::{Message, SubscriptionKind};
use super::patterns::{Affixes, PatternIndex};
use crate::glob::Glob;
use crate::resp::listed_bytes;

const KINDS: [SubscriptionKind; 4] = [
    SubscriptionKind::Channel,
    SubscriptionKind::Pattern,
    SubscriptionKind::ShardChannel,
    SubscriptionKind::Monitor,
];

/// A channel name longer than this is not matched against the patterns if that would take more than
/// `MATCHING_COST_MAX` steps.
const SHORT_CHANNEL_BYTES: usize = 1024;
const MATCHING_COST_MAX: usize = 1 << 26;

/// The numbers of a client's subscriptions, indexed by `SubscriptionKind`.
pub type Counts = [usize; KINDS.len()];
pub const NO_SUBSCRIPTIONS: Counts = [0; _];

/// A channel or a pattern.
type Name = Box<[u8]>;

/// All subscriptions on the server, both by name and by client.
#[derive(Default)]
pub struct Broker {
    /// The ids of the clients that are subscribed to each name, indexed by `SubscriptionKind`.
    subscribers: [BTreeMap<Name, BTreeSet<u64>>; KINDS.len()],
    patterns: PatternIndex,
    by_client: HashMap<u64, Subscriptions>,
}

/// The subscriptions of one client.
#[derive(Default)]
struct Subscriptions {
    /// The array is indexed by `SubscriptionKind`.
    names: [BTreeSet<Name>; KINDS.len()],
    /// How many of the client's patterns have each literal prefix and suffix.
    affixes: HashMap<Affixes, usize>,
    /// The memory that these subscriptions take.
    bytes: usize,
}

/// Returns the memory that a pattern takes besides its name: the compiled form, and its entry in
/// the index.
pub fn pattern_bytes(pattern: &[u8], glob: &Glob) -> usize {
    pattern.len() + glob.memory_bytes() + 4 * size_of::<Affixes>()
}

/// The broker that all shards share, so that each can count and find the receivers of a message.
#[derive(Default)]
pub struct SharedBroker {
    broker: RwLock<Broker>,
    /// This flag spares writes the lock while notifications are on and there are no subscribers.
    has_subscribers: AtomicBool,
    has_monitors: AtomicBool,
}

impl SharedBroker {
    #[inline]
    pub fn has_subscribers(&self) -> bool {
        self.has_subscribers.load(Acquire)
    }

    #[inline]
    pub fn has_monitors(&self) -> bool {
        self.has_monitors.load(Acquire)
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Broker> {
        self.broker.read().expect("no holder panics")
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut Broker) -> T) -> T {
        let mut broker = self.broker.write().expect("no holder panics");
        let result = edit(&mut broker);
        let has_subscribers = !broker.by_client.is_empty();
        let has_monitors = broker.names(SubscriptionKind::Monitor).len() > 0;
        self.has_subscribers.store(has_subscribers, Release);
        self.has_monitors.store(has_monitors, Release);
        result
    }
}

impl Broker {
    /// Adds a subscription of any kind but `Pattern`. Returns whether it is new.
    pub fn subscribe(&mut self, client_id: u64, kind: SubscriptionKind, name: &[u8]) -> bool {
        let subscribers = self.subscribers[kind as usize].entry(name.into());
        subscribers.or_default().insert(client_id);
        let own = self.by_client.entry(client_id).or_default();
        let is_new = own.names[kind as usize].insert(name.into());
        if is_new {
            own.bytes += listed_bytes(name);
        }
        is_new
    }

    pub fn subscribe_to_pattern(&mut self, client_id: u64, pattern: &[u8], glob: Glob) {
        if self.subscribe(client_id, SubscriptionKind::Pattern, pattern) {
            let own = self.by_client.entry(client_id).or_default();
            own.bytes += pattern_bytes(pattern, &glob);
            *own.affixes.entry(Affixes::of(&glob)).or_default() += 1;
            self.patterns.insert(pattern, glob);
        }
    }

    pub fn unsubscribe(&mut self, client_id: u64, kind: SubscriptionKind, name: &[u8]) {
        let Some(own) = self.by_client.get_mut(&client_id) else {
            return;
        };
        if !own.names[kind as usize].remove(name) {
            return;
        }
        own.bytes -= listed_bytes(name);
        let table = &mut self.subscribers[kind as usize];
        let subscribers = table
            .get_mut(name)
            .expect("the client is subscribed to this name");
        subscribers.remove(&client_id);
        let was_last = subscribers.is_empty();
        if was_last {
            table.remove(name);
        }
        if kind == SubscriptionKind::Pattern {
            let glob = Glob::new(name).expect("the pattern compiled when it was subscribed");
            let affixes = Affixes::of(&glob);
            own.bytes -= pattern_bytes(name, &glob);
            if let Entry::Occupied(mut count) = own.affixes.entry(affixes) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            if was_last {
                self.patterns.remove(name, affixes);
            }
        }
        if own.bytes == 0 {
            self.by_client.remove(&client_id);
            if self.by_client.len() < self.by_client.capacity() / 8 {
                self.by_client.shrink_to_fit();
            }
        }
    }

    pub fn is_subscribed(&self, client_id: u64, kind: SubscriptionKind, name: &[u8]) -> bool {
        let own = self.by_client.get(&client_id);
        own.is_some_and(|own| own.names[kind as usize].contains(name))
    }

    /// Returns how many of a client's patterns would repeat the affixes of another of its patterns,
    /// if patterns with the `added` affixes were subscribed too.
    pub fn repeated_affixes(&self, client_id: u64, added: &[Affixes]) -> usize {
        let none = Subscriptions::default();
        let own = self.by_client.get(&client_id).unwrap_or(&none);
        let unseen = added
            .iter()
            .filter(|affixes| !own.affixes.contains_key(affixes));
        let distinct = own.affixes.len() + BTreeSet::from_iter(unseen).len();
        own.names[SubscriptionKind::Pattern as usize].len() + added.len() - distinct
    }

    /// Ends all of a client's subscriptions.
    pub fn unsubscribe_all(&mut self, client_id: u64) {
        for kind in KINDS {
            for name in self.names_of(client_id, kind) {
                self.unsubscribe(client_id, kind, &name);
            }
        }
    }

    pub fn names_of(&self, client_id: u64, kind: SubscriptionKind) -> Vec<Name> {
        let own = self.by_client.get(&client_id).into_iter();
        own.flat_map(|own| &own.names[kind as usize])
            .cloned()
            .collect()
    }

    pub fn counts_of(&self, client_id: u64) -> Counts {
        let own = self.by_client.get(&client_id);
        own.map_or(NO_SUBSCRIPTIONS, |own| {
            own.names.each_ref().map(BTreeSet::len)
        })
    }

    pub fn bytes_of(&self, client_id: u64) -> usize {
        self.by_client.get(&client_id).map_or(0, |own| own.bytes)
    }

    /// Returns the channels or patterns that have a subscriber.
    pub fn names(&self, kind: SubscriptionKind) -> impl ExactSizeIterator<Item = &[u8]> {
        self.subscribers[kind as usize].keys().map(|name| &**name)
    }

    pub fn subscriber_count(&self, kind: SubscriptionKind, name: &[u8]) -> usize {
        self.subscribers[kind as usize]
            .get(name)
            .map_or(0, BTreeSet::len)
    }

    /// Returns the id of each client that receives a message, with the pattern that matched, if
    /// any.
    pub fn receivers(&self, message: &Message) -> impl Iterator<Item = (u64, Option<&[u8]>)> {
        let direct = self.subscribers[message.kind as usize].get(&message.channel);
        let mut matching = Vec::new();
        if message.kind == SubscriptionKind::Channel {
            let candidates = self.patterns.candidates(&message.channel);
            let found = candidates.filter(|(_, glob)| glob.matches(&message.channel));
            matching.extend(found.map(|(pattern, _)| pattern));
            matching.sort_unstable();
        }
        let by_pattern = matching.into_iter().flat_map(|pattern| {
            let ids = self.subscribers[SubscriptionKind::Pattern as usize][pattern].iter();
            ids.map(move |id| (*id, Some(pattern)))
        });
        let by_name = direct.into_iter().flatten().map(|id| (*id, None));
        by_name.chain(by_pattern)
    }

    /// Returns whether finding a message's receivers could hold a shard up for too long.
    pub fn is_too_costly_to_match(&self, message: &Message) -> bool {
        message.kind == SubscriptionKind::Channel
            && message.channel.len() > SHORT_CHANNEL_BYTES
            && self.matching_cost(&message.channel) > MATCHING_COST_MAX
    }

    /// Estimates the most steps that finding the patterns that match a channel can take.
    fn matching_cost(&self, channel: &[u8]) -> usize {
        let candidates = self.patterns.candidates(channel);
        candidates.map(|(_, glob)| glob.cost(channel.len())).sum()
    }
}
