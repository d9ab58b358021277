//! The commands that wait for a key, in the order in which they came.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use super::Session;
use crate::commands::Block;
use crate::record::{Change, OpBuffer, ShardEdit};
use crate::resp::OwnedRequest;

/// A connection, as far as the shard must reach it between its requests.
pub trait Peer {
    /// Whether the client has closed its side, even if nobody has read that yet.
    fn is_gone(&self) -> bool;

    /// Asks it to fetch its mail, and to pass a waiting request again.
    fn wake(&self);

    fn disconnect(&self);
}

pub struct Waiter {
    /// Stands in for the connection's own, and takes the reply.
    pub session: Session,
    pub request: OwnedRequest,
    pub block: Box<Block>,
    pub peer: Option<Rc<dyn Peer>>,
}

pub type DbKey = (u8, Box<[u8]>);
/// The order of arrival, and the client's id.
pub type Ticket = (u64, u64);

#[derive(Default)]
pub struct Waiters {
    /// By client id.
    waiting: HashMap<u64, (Ticket, Waiter)>,
    queues: HashMap<DbKey, BTreeSet<Ticket>>,
    arrivals: u64,
    /// The stand-ins that have a reply, until their connections fetch it.
    answered: HashMap<u64, Session>,
    /// The awaited keys that have been written since they were last served.
    pub written: VecDeque<DbKey>,
}

impl Waiters {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, waiter: Waiter) {
        self.arrivals += 1;
        let client = &waiter.session.client;
        self.put_back((self.arrivals, client.id), waiter);
    }

    pub fn put_back(&mut self, ticket: Ticket, waiter: Waiter) {
        for key in &waiter.block.keys {
            let key = (waiter.session.client.db, key.clone());
            self.queues.entry(key).or_default().insert(ticket);
        }
        self.waiting.insert(ticket.1, (ticket, waiter));
    }

    pub fn take(&mut self, client_id: u64) -> Option<Waiter> {
        let (ticket, waiter) = self.waiting.remove(&client_id)?;
        for key in &waiter.block.keys {
            let key = (waiter.session.client.db, key.clone());
            if let Some(queue) = self.queues.get_mut(&key) {
                queue.remove(&ticket);
                if queue.is_empty() {
                    self.queues.remove(&key);
                }
            }
        }
        Some(waiter)
    }

    /// The first after `after` that waits for such a value in the key.
    pub fn next_for(&self, key: &DbKey, type_name: &str, after: Ticket) -> Option<Ticket> {
        let mut later = self.queues.get(key)?.range((after.0 + 1, 0)..).copied();
        later.find(|ticket| self.waiting[&ticket.1].1.block.type_name == type_name)
    }

    pub fn answer(&mut self, waiter: Waiter) {
        waiter.peer.iter().for_each(|peer| peer.wake());
        self.answered
            .insert(waiter.session.client.id, waiter.session);
    }

    pub fn has_answer(&self, client_id: u64) -> bool {
        self.answered.contains_key(&client_id)
    }

    pub fn fetch_answer(&mut self, client_id: u64) -> Option<Session> {
        self.answered.remove(&client_id)
    }

    pub fn wake_all(&self) {
        let waiters = self.waiting.values().map(|(_, waiter)| waiter);
        (waiters.flat_map(|waiter| &waiter.peer)).for_each(|peer| peer.wake());
    }

    #[inline]
    pub fn note_writes(&mut self, ops: &OpBuffer) {
        if self.queues.is_empty() {
            return;
        }
        // A transaction can write one key, or swap one database, any number of times.
        let (mut seen, mut swapped) = (HashSet::new(), BTreeSet::new());
        for op in ops.since(0) {
            let op = op.decode().expect("it was just encoded");
            match op.change {
                Change::Shard(ShardEdit::Swap { with }) => swapped.extend([op.db, with]),
                Change::List(_) | Change::Zset(_) => {
                    let key = (op.db, op.key.into());
                    if self.queues.contains_key(&key) && seen.insert((op.db, op.key)) {
                        self.written.push_back(key);
                    }
                }
                _ => {}
            }
        }
        if !swapped.is_empty() {
            let keys = self.queues.keys().filter(|(db, _)| swapped.contains(db));
            self.written.extend(keys.cloned());
        }
    }
}
