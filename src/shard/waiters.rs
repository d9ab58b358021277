//! The commands that wait for a key, in the order in which they came.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::Session;
use super::spare_memory::shrink_table;
use crate::commands::{BlockedOn, KeyState};
use crate::record::{Change, GroupEdit, KeyEdit, OpBuffer, ShardEdit, StreamEdit, StringEdit};
use crate::resp::{Charge, OwnedRequest};
use crate::routing::SlotRange;

/// A connection, as far as the shard must reach it between its requests.
pub trait Peer: Send + Sync {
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
    pub block: Box<BlockedOn>,
    pub peer: Option<Arc<dyn Peer>>,
    /// For the request, and for its places in the queues.
    pub _charge: Charge,
}

pub type DbKey = (u8, Box<[u8]>);
/// The order of arrival, and the client's id.
pub type Ticket = (u64, u64);

/// Those that wait for one key. It is never empty.
#[derive(Default)]
struct Queue {
    tickets: BTreeSet<Ticket>,
    /// How many of them must be told if the key goes.
    dependants: usize,
    /// Its place in `alarms`.
    alarm: Option<u64>,
}

#[derive(Default)]
pub struct Waiters {
    /// By client id.
    waiting: HashMap<u64, (Ticket, Waiter)>,
    /// By database and key.
    queues: BTreeMap<u8, HashMap<Box<[u8]>, Queue>>,
    arrivals: u64,
    /// The keys to be served at a time, though nobody writes them.
    alarms: BTreeSet<(u64, DbKey)>,
    /// The stand-ins that have a reply, until their connections fetch it.
    answered: HashMap<u64, Session>,
    /// The awaited keys that have been written since they were last served.
    pub written: VecDeque<DbKey>,
}

impl Waiters {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn client_ids(&self) -> Vec<u64> {
        let tickets = BTreeSet::from_iter(self.waiting.values().map(|(ticket, _)| *ticket));
        tickets.into_iter().map(|(_, id)| id).collect()
    }

    pub fn add(&mut self, waiter: Waiter) {
        self.arrivals += 1;
        let client = &waiter.session.client;
        self.put_back((self.arrivals, client.id), waiter);
    }

    pub fn put_back(&mut self, ticket: Ticket, waiter: Waiter) {
        let queues = self.queues.entry(waiter.session.client.db).or_default();
        for key in &waiter.block.keys {
            let queue = queues.entry(key.clone()).or_default();
            if queue.tickets.insert(ticket) {
                queue.dependants += usize::from(waiter.block.needs_key());
            }
        }
        self.waiting.insert(ticket.1, (ticket, waiter));
    }

    pub fn take(&mut self, client_id: u64) -> Option<Waiter> {
        let (ticket, waiter) = self.waiting.remove(&client_id)?;
        let queues = self.queues.entry(waiter.session.client.db).or_default();
        for key in &waiter.block.keys {
            if let Some(queue) = queues.get_mut(key)
                && queue.tickets.remove(&ticket)
            {
                queue.dependants -= usize::from(waiter.block.needs_key());
                if queue.tickets.is_empty() {
                    if let Some(at) = queue.alarm {
                        self.alarms
                            .remove(&(at, (waiter.session.client.db, key.clone())));
                    }
                    queues.remove(key);
                }
            }
        }
        Some(waiter)
    }

    fn queue(&self, db: u8, key: &[u8]) -> Option<&Queue> {
        self.queues.get(&db)?.get(key)
    }

    fn queue_mut(&mut self, db: u8, key: &[u8]) -> Option<&mut Queue> {
        self.queues.get_mut(&db)?.get_mut(key)
    }

    /// Those after `after` whom the key can serve as it is, each with the time from which it can.
    pub fn chances(
        &self,
        key: &DbKey,
        sight: KeyState,
        after: Ticket,
    ) -> impl Iterator<Item = (Ticket, u64)> {
        let queue = self
            .queue(key.0, &key.1)
            .filter(|queue| sight.value.is_some() || queue.dependants > 0);
        let later = queue
            .into_iter()
            .flat_map(move |queue| queue.tickets.range((after.0 + 1, 0)..));
        later.filter_map(move |ticket| {
            Some((*ticket, self.waiting[&ticket.1].1.block.ready_at(sight)?))
        })
    }

    /// Has the key served at this Unix millisecond at the latest, if anyone still waits for it.
    pub fn set_alarm(&mut self, key: &DbKey, at: u64) {
        let queue = self.queue_mut(key.0, &key.1);
        if let Some(queue) = queue.filter(|queue| queue.alarm.is_none_or(|old| at < old)) {
            if let Some(old) = queue.alarm.replace(at) {
                self.alarms.remove(&(old, key.clone()));
            }
            self.alarms.insert((at, key.clone()));
        }
    }

    pub fn set_alarms(&mut self, alarms: &[(u64, DbKey)]) {
        for (at, key) in alarms {
            self.set_alarm(key, *at);
        }
    }

    #[inline]
    pub fn has_alarms(&self) -> bool {
        !self.alarms.is_empty()
    }

    pub fn ring_alarms(&mut self, now: u64) {
        while self.alarms.first().is_some_and(|(at, _)| *at <= now) {
            let (_, key) = self.alarms.pop_first().expect("there is a first");
            let queue = self.queue_mut(key.0, &key.1);
            queue.expect("an alarm goes with its queue").alarm = None;
            self.written.push_back(key);
        }
    }

    /// Has one key served, or all of a database.
    pub fn look_again(&mut self, db: u8, key: Option<Box<[u8]>>) {
        match key {
            Some(key) if self.queue(db, &key).is_some() => self.written.push_back((db, key)),
            Some(_) => {}
            None => {
                let keys = self.queues.get(&db).into_iter().flat_map(HashMap::keys);
                self.written.extend(keys.map(|key| (db, key.clone())));
            }
        }
    }

    pub fn answer(&mut self, waiter: Waiter) {
        waiter.session.account.note_progress();
        waiter.peer.iter().for_each(|peer| peer.wake());
        self.answered
            .insert(waiter.session.client.id, waiter.session);
    }

    /// Sends those who wait in `slots` back to their connections, to be run again wherever the
    /// slots end up.
    pub fn displace(&mut self, slots: SlotRange) {
        let is_affected = |waiter: &Waiter| waiter.block.keys.iter().any(|key| slots.has_key(key));
        let affected = self
            .waiting
            .values()
            .filter(|(_, waiter)| is_affected(waiter));
        for (_, id) in BTreeSet::from_iter(affected.map(|(ticket, _)| *ticket)) {
            let waiter = self.take(id).expect("it is waiting");
            self.send_back(waiter);
        }
    }

    /// Has a waiter's own connection run its request again.
    pub fn send_back(&mut self, mut waiter: Waiter) {
        waiter.session.client.displaced = Some(Box::new(std::mem::take(&mut waiter.request)));
        self.answer(waiter);
    }

    pub fn shrink(&mut self) {
        shrink_table(&mut self.waiting);
        shrink_table(&mut self.answered);
        self.queues.values_mut().for_each(shrink_table);
        self.written.shrink_to_fit();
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
        if !self.waiting.is_empty() {
            self.note_each(ops);
        }
    }

    #[inline(never)]
    fn note_each(&mut self, ops: &OpBuffer) {
        // A transaction can write one key, or swap one database, any number of times.
        let (mut seen, mut replaced) = (HashSet::new(), BTreeSet::new());
        for op in ops.since(0) {
            let op = op.decode().expect("it was just encoded");
            let is_removal = match op.change {
                Change::Shard(edit) => {
                    replaced.insert(op.db);
                    if let ShardEdit::Swap { with } = edit {
                        replaced.insert(with);
                    }
                    continue;
                }
                Change::Key(KeyEdit::Delete)
                | Change::String(StringEdit::Set { .. } | StringEdit::SetVersioned { .. }) => true,
                _ if may_end_a_wait(&op.change) => false,
                _ => continue,
            };
            let queue = self.queue(op.db, op.key);
            if queue.is_some_and(|queue| !is_removal || queue.dependants > 0)
                && seen.insert((op.db, op.key))
            {
                self.written.push_back((op.db, op.key.into()));
            }
        }
        replaced
            .into_iter()
            .for_each(|db| self.look_again(db, None));
    }
}

/// Deliveries and acknowledgements do not, so they cost the same however many wait.
fn may_end_a_wait(change: &Change) -> bool {
    match change {
        Change::List(_) | Change::Zset(_) | Change::Stream(StreamEdit::Add(_)) => true,
        Change::Stream(StreamEdit::Group { edit, .. }) => {
            matches!(edit, GroupEdit::Destroy | GroupEdit::SetPosition(_))
        }
        _ => false,
    }
}
