//! Blocked commands wait for their keys in the order in which they came.
//!
//! A write only marks a key as ready here. `exec::blocking` then runs the commands again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::commands::{BlockedOn, CommandError, KeyState};
use crate::record::{Change, GroupEdit, KeyEdit, Op, ShardEdit, StreamEdit, StringEdit};
use crate::resp::{Charge, OwnedRequest};
use crate::routing::SlotRange;
use crate::shard::clients::ConnectionHandle;
use crate::shard::sessions::Session;
use crate::shard::spare_capacity::shrink_table;

/// A command that waits for one of its keys.
pub struct BlockedCommand {
    /// A detached session, which takes the reply in place of the connection's own.
    pub session: Session,
    pub request: OwnedRequest,
    pub block: Box<BlockedOn>,
    pub connection: Option<Arc<dyn ConnectionHandle>>,
    /// The memory for the request and for its places in the queues, which is freed on drop.
    pub _charge: Charge,
}

/// A key with the number of its database.
pub type DbKey = (u8, Box<[u8]>);

/// A blocked command's place in its queues. Tickets sort in order of arrival.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    arrival: u64,
    pub client_id: u64,
}

/// The commands that wait for one key. A queue is removed when it becomes empty.
#[derive(Default)]
struct KeyQueue {
    tickets: BTreeSet<Ticket>,
    /// How many of the commands must be run again if the key is removed.
    dependants: usize,
    /// The time under which the key stands in `BlockedClients::timers`.
    timer: Option<u64>,
}

/// All blocked commands of a shard.
#[derive(Default)]
pub struct BlockedClients {
    by_client: HashMap<u64, (Ticket, BlockedCommand)>,
    /// The queues, by database and key.
    queues: BTreeMap<u8, HashMap<Box<[u8]>, KeyQueue>>,
    arrivals: u64,
    /// The keys that become ready at a Unix millisecond, although nobody writes them.
    timers: BTreeSet<(u64, DbKey)>,
    /// The detached sessions that have a reply, until their connections fetch it.
    answered: HashMap<u64, Session>,
    /// The awaited keys that have been written since they were last served.
    ready_keys: VecDeque<DbKey>,
}

impl BlockedClients {
    pub fn len(&self) -> usize {
        self.by_client.len()
    }

    pub fn add(&mut self, command: BlockedCommand) {
        self.arrivals += 1;
        let ticket = Ticket {
            arrival: self.arrivals,
            client_id: command.session.client.id,
        };
        self.put_back(ticket, command);
    }

    /// Queues a command at the place that it had before.
    pub fn put_back(&mut self, ticket: Ticket, command: BlockedCommand) {
        let queues = self.queues.entry(command.session.client.db).or_default();
        for key in &command.block.keys {
            let queue = queues.entry(key.clone()).or_default();
            if queue.tickets.insert(ticket) {
                queue.dependants += usize::from(command.block.needs_key());
            }
        }
        self.by_client.insert(ticket.client_id, (ticket, command));
    }

    pub fn take(&mut self, client_id: u64) -> Option<BlockedCommand> {
        let (ticket, command) = self.by_client.remove(&client_id)?;
        let db = command.session.client.db;
        let queues = self.queues.entry(db).or_default();
        for key in &command.block.keys {
            if let Some(queue) = queues.get_mut(key)
                && queue.tickets.remove(&ticket)
            {
                queue.dependants -= usize::from(command.block.needs_key());
                if queue.tickets.is_empty() {
                    if let Some(at) = queue.timer {
                        self.timers.remove(&(at, (db, key.clone())));
                    }
                    queues.remove(key);
                }
            }
        }
        Some(command)
    }

    /// Forgets a client's blocked command, or the reply that it has not fetched.
    pub fn remove(&mut self, client_id: u64) {
        self.take(client_id);
        self.take_answer(client_id);
    }

    fn queue(&self, db: u8, key: &[u8]) -> Option<&KeyQueue> {
        self.queues.get(&db)?.get(key)
    }

    fn queue_mut(&mut self, (db, key): &DbKey) -> Option<&mut KeyQueue> {
        self.queues.get_mut(db)?.get_mut(key)
    }

    /// Returns the commands after `after` that the key can serve in its present state, each with
    /// the Unix millisecond from which it can.
    pub fn candidates(
        &self,
        key: &DbKey,
        state: KeyState,
        after: Ticket,
    ) -> impl Iterator<Item = (Ticket, u64)> {
        let first = Ticket {
            arrival: after.arrival + 1,
            client_id: 0,
        };
        let queue = self
            .queue(key.0, &key.1)
            .filter(|queue| state.value.is_some() || queue.dependants > 0);
        let later = queue
            .into_iter()
            .flat_map(move |queue| queue.tickets.range(first..));
        later.filter_map(move |ticket| {
            let (_, command) = &self.by_client[&ticket.client_id];
            Some((*ticket, command.block.ready_at(state)?))
        })
    }

    /// Makes the key ready at this Unix millisecond at the latest, if anyone still waits for it.
    pub fn set_timer(&mut self, key: &DbKey, at: u64) {
        let queue = self.queue_mut(key);
        if let Some(queue) = queue.filter(|queue| queue.timer.is_none_or(|old| at < old)) {
            if let Some(old) = queue.timer.replace(at) {
                self.timers.remove(&(old, key.clone()));
            }
            self.timers.insert((at, key.clone()));
        }
    }

    #[inline]
    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    pub fn fire_timers(&mut self, now: u64) {
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            let (_, key) = self.timers.pop_first().expect("there is a first timer");
            let queue = self.queue_mut(&key);
            queue.expect("a timer is removed with its queue").timer = None;
            self.ready_keys.push_back(key);
        }
    }

    /// Marks one key as ready, or with `None` all awaited keys of a database.
    pub fn mark_ready(&mut self, db: u8, key: Option<Box<[u8]>>) {
        match key {
            Some(key) if self.queue(db, &key).is_some() => self.ready_keys.push_back((db, key)),
            Some(_) => {}
            None => {
                let keys = self.queues.get(&db).into_iter().flat_map(HashMap::keys);
                self.ready_keys.extend(keys.map(|key| (db, key.clone())));
            }
        }
    }

    #[inline]
    pub fn has_ready_keys(&self) -> bool {
        !self.ready_keys.is_empty()
    }

    #[inline]
    pub fn pop_ready_key(&mut self) -> Option<DbKey> {
        self.ready_keys.pop_front()
    }

    /// Keeps a key that could not be served at the head of the ready keys.
    pub fn unpop_ready_key(&mut self, key: DbKey) {
        self.ready_keys.push_front(key);
    }

    /// Keeps a command's reply for its connection, and wakes that connection.
    pub fn answer(&mut self, command: BlockedCommand) {
        command.session.account.note_progress();
        if let Some(connection) = &command.connection {
            connection.wake();
        }
        let client_id = command.session.client.id;
        self.answered.insert(client_id, command.session);
    }

    /// Has a command's own connection run its request again.
    pub fn retry(&mut self, mut command: BlockedCommand) {
        let request = std::mem::take(&mut command.request);
        command.session.client.retried_request = Some(Box::new(request));
        self.answer(command);
    }

    /// Has the commands that wait in `slots` run again, wherever those slots end up.
    pub(super) fn retry_slots(&mut self, slots: SlotRange) {
        let waits_there =
            |command: &BlockedCommand| command.block.keys.iter().any(|key| slots.has_key(key));
        for ticket in self.tickets(waits_there) {
            let command = self.take(ticket.client_id).expect("the command waits");
            self.retry(command);
        }
    }

    /// Ends a client's wait, with an error or as a timeout. Returns whether it was waiting.
    pub fn unblock(&mut self, client_id: u64, error: Option<&CommandError>) -> bool {
        let Some(mut command) = self.take(client_id) else {
            return false;
        };
        match error {
            Some(error) => command.session.reply.error(error.text()),
            None => command.block.write_timeout(&mut command.session.reply),
        }
        self.answer(command);
        true
    }

    /// Ends every wait with Redis's error for a server that has ceased to be a primary.
    pub fn unblock_all(&mut self) {
        let error = CommandError::fixed(
            "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
        );
        for ticket in self.tickets(|_| true) {
            self.unblock(ticket.client_id, Some(&error));
        }
    }

    fn tickets(&self, is_wanted: impl Fn(&BlockedCommand) -> bool) -> BTreeSet<Ticket> {
        self.by_client
            .values()
            .filter_map(|(ticket, command)| is_wanted(command).then_some(*ticket))
            .collect()
    }

    pub fn has_answer(&self, client_id: u64) -> bool {
        self.answered.contains_key(&client_id)
    }

    pub fn take_answer(&mut self, client_id: u64) -> Option<Session> {
        self.answered.remove(&client_id)
    }

    pub fn wake_all(&self) {
        let commands = self.by_client.values().map(|(_, command)| command);
        for connection in commands.flat_map(|command| &command.connection) {
            connection.wake();
        }
    }

    pub(super) fn shrink(&mut self) {
        shrink_table(&mut self.by_client);
        shrink_table(&mut self.answered);
        for queues in self.queues.values_mut() {
            shrink_table(queues);
        }
        self.ready_keys.shrink_to_fit();
    }

    #[inline]
    pub(super) fn on_write<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        if !self.by_client.is_empty() {
            self.mark_written_keys(ops);
        }
    }

    #[inline(never)]
    fn mark_written_keys<'a>(&mut self, ops: impl Iterator<Item = Op<'a>>) {
        // A transaction can write one key, or swap one database, any number of times.
        let mut marked = HashSet::new();
        let mut replaced_databases = BTreeSet::new();
        for op in ops {
            let is_removal = match op.change {
                Change::Shard(edit) => {
                    replaced_databases.insert(op.db);
                    if let ShardEdit::Swap { with } = edit {
                        replaced_databases.insert(with);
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
                && marked.insert((op.db, op.key))
            {
                self.ready_keys.push_back((op.db, op.key.into()));
            }
        }
        for db in replaced_databases {
            self.mark_ready(db, None);
        }
    }
}

/// Whether an edit can give a blocked command something. A stream's deliveries and
/// acknowledgements cannot, so they cost the same however many commands wait.
fn may_end_a_wait(change: &Change) -> bool {
    match change {
        Change::List(_) | Change::Zset(_) | Change::Stream(StreamEdit::Add(_)) => true,
        Change::Stream(StreamEdit::Group { edit, .. }) => {
            matches!(edit, GroupEdit::Destroy | GroupEdit::SetPosition(_))
        }
        _ => false,
    }
}
