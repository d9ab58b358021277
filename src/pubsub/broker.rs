//! Who listens to what. None of this is stored.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{RwLock, RwLockReadGuard};

use super::message::Message;
use super::message::SubscriptionKind as Kind;
use super::patterns::{Affixes, PatternIndex};
use crate::glob::Glob;
use crate::resp::listed_bytes;

const KINDS: [Kind; 4] = [
    Kind::Channel,
    Kind::Pattern,
    Kind::ShardChannel,
    Kind::Monitor,
];

/// By `Kind`.
pub type Counts = [usize; KINDS.len()];
pub const NO_SUBSCRIPTIONS: Counts = [0; _];

type Name = Box<[u8]>;

/// Its tables are indexed by `Kind`.
#[derive(Default)]
pub struct Broker {
    listeners: [BTreeMap<Name, BTreeSet<u64>>; KINDS.len()],
    patterns: PatternIndex,
    by_client: HashMap<u64, Subscriptions>,
}

#[derive(Default)]
struct Subscriptions {
    names: [BTreeSet<Name>; KINDS.len()],
    /// How many of its patterns have each literal start and end.
    affixes: HashMap<Affixes, usize>,
    bytes: usize,
}

/// What a pattern takes besides its name: the compiled form, and its place in the index.
pub fn pattern_bytes(pattern: &[u8], glob: &Glob) -> usize {
    pattern.len() + glob.memory_bytes() + 4 * size_of::<Affixes>()
}

/// All shards have the same one, so that each can count and find the receivers of a message.
#[derive(Default)]
pub struct SharedBroker {
    broker: RwLock<Broker>,
    /// Spares writers the lock while notifications are on and nobody listens.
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
        (self.has_subscribers).store(!broker.by_client.is_empty(), Release);
        (self.has_monitors).store(broker.names(Kind::Monitor).len() > 0, Release);
        result
    }
}

impl Broker {
    /// Adds a subscription of any kind but `Pattern`. Says whether it is new.
    pub fn subscribe(&mut self, client_id: u64, kind: Kind, name: &[u8]) -> bool {
        let listeners = self.listeners[kind as usize].entry(name.into());
        listeners.or_default().insert(client_id);
        let own = self.by_client.entry(client_id).or_default();
        let is_new = own.names[kind as usize].insert(name.into());
        if is_new {
            own.bytes += listed_bytes(name);
        }
        is_new
    }

    pub fn subscribe_to_pattern(&mut self, client_id: u64, pattern: &[u8], glob: Glob) {
        if self.subscribe(client_id, Kind::Pattern, pattern) {
            let own = self.by_client.entry(client_id).or_default();
            own.bytes += pattern_bytes(pattern, &glob);
            *own.affixes.entry(Affixes::of(&glob)).or_default() += 1;
            self.patterns.insert(pattern, glob);
        }
    }

    pub fn unsubscribe(&mut self, client_id: u64, kind: Kind, name: &[u8]) {
        let Some(own) = self.by_client.get_mut(&client_id) else {
            return;
        };
        if !own.names[kind as usize].remove(name) {
            return;
        }
        own.bytes -= listed_bytes(name);
        let table = &mut self.listeners[kind as usize];
        let listeners = table.get_mut(name).expect("the client is one");
        listeners.remove(&client_id);
        let was_last = listeners.is_empty();
        if was_last {
            table.remove(name);
        }
        if kind == Kind::Pattern {
            let glob = Glob::new(name).expect("it compiled for the subscription");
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

    pub fn is_subscribed(&self, client_id: u64, kind: Kind, name: &[u8]) -> bool {
        let own = self.by_client.get(&client_id);
        own.is_some_and(|own| own.names[kind as usize].contains(name))
    }

    /// How many of a client's patterns would have the affixes of an earlier one, with these added.
    pub fn repeated_affixes(&self, client_id: u64, added: &[Affixes]) -> usize {
        let none = Subscriptions::default();
        let own = self.by_client.get(&client_id).unwrap_or(&none);
        let unseen = added.iter().filter(|it| !own.affixes.contains_key(it));
        let distinct = own.affixes.len() + BTreeSet::from_iter(unseen).len();
        own.names[Kind::Pattern as usize].len() + added.len() - distinct
    }

    pub fn forget(&mut self, client_id: u64) {
        for kind in KINDS {
            for name in self.names_of(client_id, kind) {
                self.unsubscribe(client_id, kind, &name);
            }
        }
    }

    pub fn names_of(&self, client_id: u64, kind: Kind) -> Vec<Name> {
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

    /// Those that have a listener.
    pub fn names(&self, kind: Kind) -> impl ExactSizeIterator<Item = &[u8]> {
        self.listeners[kind as usize].keys().map(|name| &**name)
    }

    pub fn listener_count(&self, kind: Kind, name: &[u8]) -> usize {
        self.listeners[kind as usize]
            .get(name)
            .map_or(0, BTreeSet::len)
    }

    /// Each client that gets a message, with the pattern through which it does, if any.
    pub fn receivers(&self, message: &Message) -> impl Iterator<Item = (u64, Option<&[u8]>)> {
        let direct = self.listeners[message.kind as usize].get(&message.channel);
        let mut matching = Vec::new();
        if message.kind == Kind::Channel {
            let candidates = self.patterns.candidates(&message.channel);
            let found = candidates.filter(|(_, glob)| glob.matches(&message.channel));
            matching.extend(found.map(|(pattern, _)| pattern));
            matching.sort_unstable();
        }
        let by_pattern = matching.into_iter().flat_map(|pattern| {
            let ids = self.listeners[Kind::Pattern as usize][pattern].iter();
            ids.map(move |id| (*id, Some(pattern)))
        });
        (direct.into_iter().flatten().map(|id| (*id, None))).chain(by_pattern)
    }

    /// About the most steps that it takes to find the patterns that match a channel.
    pub fn matching_cost(&self, channel: &[u8]) -> usize {
        let candidates = self.patterns.candidates(channel);
        candidates.map(|(_, glob)| glob.cost(channel.len())).sum()
    }
}
