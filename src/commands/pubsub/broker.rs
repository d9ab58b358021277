//! Who listens to what. None of this is stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{RwLock, RwLockReadGuard};

use crate::commands::{glob, listed_bytes};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Channel,
    Pattern,
    ShardChannel,
    /// Its one channel has the empty name.
    Monitor,
}

const KINDS: [Kind; 4] = [
    Kind::Channel,
    Kind::Pattern,
    Kind::ShardChannel,
    Kind::Monitor,
];

/// By `Kind`.
pub type Counts = [usize; KINDS.len()];
pub const NONE: Counts = [0; _];

type Name = Box<[u8]>;

/// Its tables are indexed by `Kind`.
#[derive(Default)]
pub struct Broker {
    listeners: [BTreeMap<Name, BTreeSet<u64>>; KINDS.len()],
    by_client: HashMap<u64, Subscriptions>,
}

#[derive(Default)]
struct Subscriptions {
    names: [BTreeSet<Name>; KINDS.len()],
    bytes: usize,
}

/// All shards have the same one, so that each can count and find the receivers of a message.
#[derive(Default)]
pub struct SharedBroker {
    broker: RwLock<Broker>,
    /// Spares writers the lock while notifications are on and nobody listens.
    has_listeners: AtomicBool,
    has_monitors: AtomicBool,
}

impl SharedBroker {
    #[inline]
    pub fn has_listeners(&self) -> bool {
        self.has_listeners.load(Acquire)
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
        (self.has_listeners).store(!broker.by_client.is_empty(), Release);
        (self.has_monitors).store(broker.names(Kind::Monitor).len() > 0, Release);
        result
    }
}

pub struct Message {
    /// Any but `Pattern`.
    pub kind: Kind,
    pub channel: Name,
    pub payload: Box<[u8]>,
}

impl Broker {
    pub fn subscribe(&mut self, client_id: u64, kind: Kind, name: &[u8]) {
        let listeners = self.listeners[kind as usize].entry(name.into());
        listeners.or_default().insert(client_id);
        let own = self.by_client.entry(client_id).or_default();
        if own.names[kind as usize].insert(name.into()) {
            own.bytes += listed_bytes(name);
        }
    }

    pub fn unsubscribe(&mut self, client_id: u64, kind: Kind, name: &[u8]) {
        let table = &mut self.listeners[kind as usize];
        if let Some(listeners) = table.get_mut(name)
            && listeners.remove(&client_id)
            && listeners.is_empty()
        {
            table.remove(name);
        }
        if let Some(own) = self.by_client.get_mut(&client_id)
            && own.names[kind as usize].remove(name)
        {
            own.bytes -= listed_bytes(name);
            if own.bytes == 0 {
                self.by_client.remove(&client_id);
            }
        }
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
        own.map_or(NONE, |own| own.names.each_ref().map(BTreeSet::len))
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
        let patterns = self.listeners[Kind::Pattern as usize].iter();
        let matching = patterns.filter(|(pattern, _)| {
            message.kind == Kind::Channel && glob::matches(pattern, &message.channel)
        });
        let by_pattern =
            matching.flat_map(|(pattern, ids)| ids.iter().map(|id| (*id, Some(&**pattern))));
        (direct.into_iter().flatten().map(|id| (*id, None))).chain(by_pattern)
    }
}
