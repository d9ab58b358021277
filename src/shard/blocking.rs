//! Runs waiting commands as soon as a write gives them something, before any other command can
//! take it.

use super::journal::NoRoom;
use super::waiters::{DbKey, Ticket, Waiter};
use super::{Outcome, Session, Shard};
use crate::commands::{BlockedOn, Command, Context, KeyState, Wait, listed_bytes, lookup};
use crate::resp::{BufferKind, Charge, Request};

impl Shard {
    #[cold]
    pub(super) fn park(
        &mut self,
        session: &mut Session,
        request: Request,
        mut block: Box<BlockedOn>,
    ) {
        let now_ms = self.host.clock.elapsed_ms();
        // The clock's own rounding must not cut the wait short.
        let until_ms = block.timeout_ms.map(|timeout| now_ms + timeout + 1);
        let alarms = self.alarms_for(&block, session.client.db);
        let frozen = block.request.take();
        let request = frozen.unwrap_or_else(|| request.words().collect());
        let key_bytes: usize = block.keys.iter().map(|key| listed_bytes(key)).sum();
        let mut charge = Charge::new(session.account.clone(), BufferKind::Input);
        charge.set(request.memory_bytes() + key_bytes);
        if charge.bytes() > 0 {
            self.evict_for_input();
        }
        self.host.waiters.add(Waiter {
            session: session.stand_in(),
            request,
            _charge: charge,
            block,
            peer: session.peer.clone(),
        });
        self.host.waiters.set_alarms(&alarms);
        session.client.waiting = Some(Wait::Key { until_ms });
    }

    /// When time alone gives a command that has just found nothing another chance, and at which key.
    fn alarms_for(&self, block: &BlockedOn, db: u8) -> Vec<(u64, DbKey)> {
        let keys = block
            .keys
            .iter()
            .take_while(|_| block.needs_key())
            .map(|key| (db, key.clone()));
        keys.filter_map(|key| Some((block.ready_at(self.sight(&key))?, key)))
            .collect()
    }

    /// How much longer a session's command may wait for a key. `None` if it waits for none.
    pub fn patience_ms(&self, session: &Session) -> Option<u64> {
        let Some(Wait::Key { until_ms }) = session.client.waiting else {
            return None;
        };
        let now_ms = self.host.clock.elapsed_ms();
        Some(until_ms.unwrap_or(u64::MAX).saturating_sub(now_ms))
    }

    pub fn has_answer(&self, session: &Session) -> bool {
        self.host.waiters.has_answer(session.client.id)
    }

    /// Gives a parked command its reply, if it has one by now or its time is up.
    #[cold]
    pub(super) fn resume(&mut self, session: &mut Session, until_ms: Option<u64>) -> Outcome {
        let id = session.client.id;
        if let Some(mut answered) = self.host.waiters.fetch_answer(id) {
            if let Some(request) = answered.client.displaced.take() {
                session.client.displaced = Some(request);
                return self.run_displaced(session, until_ms);
            }
            session.take_over(answered);
        } else if self.patience_ms(session) == Some(0) {
            match self.host.waiters.take(id) {
                Some(waiter) => waiter.block.write_timeout(&mut session.reply),
                // It was dropped when its client seemed to have gone.
                None => session.reply.null_array(),
            }
        } else {
            return Outcome::Blocked;
        }
        session.client.waiting = None;
        Outcome::Done
    }

    /// Runs a command that was waiting when its slot paused, or whose reply found no memory when
    /// it was served. It keeps the time that it had left.
    #[cold]
    pub(super) fn run_displaced(
        &mut self,
        session: &mut Session,
        until_ms: Option<u64>,
    ) -> Outcome {
        let displaced = session
            .client
            .displaced
            .take()
            .expect("it goes with the wait");
        session.client.waiting = None;
        if session.peer.as_ref().is_some_and(|peer| peer.is_gone()) {
            session.reply.null_array();
            return Outcome::Done;
        }
        let request = displaced.borrow();
        let outcome = self.dispatch(session, request, lookup(request));
        match outcome {
            Outcome::Done => {}
            Outcome::Blocked => session.client.waiting = Some(Wait::Key { until_ms }),
            Outcome::Stalled | Outcome::Elsewhere(_) | Outcome::Everywhere => {
                session.client.waiting = Some(Wait::Displaced { until_ms });
                session.client.displaced = Some(displaced);
            }
        }
        outcome
    }

    /// Forgets the command that a session has parked here, if any.
    pub fn end_wait(&mut self, session: &Session) {
        self.host.waiters.take(session.client.id);
        self.host.waiters.fetch_answer(session.client.id);
    }

    /// Serves the waiters that had to be put off, and says whether `command` may run now.
    #[cold]
    pub(super) fn make_way_for_waiters(&mut self, command: &Command) -> bool {
        self.serve_waiters();
        self.host.waiters.written.is_empty() || !command.may_write()
    }

    /// If the log has no room yet, the rest is left for the next call.
    #[inline]
    pub(super) fn serve_waiters(&mut self) {
        while let Some(key) = self.host.waiters.written.pop_front() {
            if !self.serve_key(&key) {
                return self.host.waiters.written.push_front(key);
            }
        }
    }

    fn sight(&self, (db, key): &DbKey) -> KeyState<'_> {
        let entry = self.keyspace.database(*db).get(key);
        let claim = self.fills.live_claim(*db, key, self.now_ms());
        KeyState {
            value: entry
                .filter(|entry| !entry.is_expired(self.now_ms()))
                .map(|entry| entry.value()),
            claimed_until: claim.map(|claim| claim.until),
        }
    }

    /// The next one that the key can serve now. Those that it can serve later lower `alarm`.
    fn next_waiter(&self, key: &DbKey, after: Ticket, alarm: &mut u64) -> Option<Ticket> {
        for (ticket, ready_at) in self.host.waiters.chances(key, self.sight(key), after) {
            if ready_at <= self.now_ms() {
                return Some(ticket);
            }
            *alarm = ready_at.min(*alarm);
        }
        None
    }

    #[cold]
    fn serve_key(&mut self, key: &DbKey) -> bool {
        let (mut last, mut alarm) = (Ticket::default(), u64::MAX);
        while let Some(ticket) = self.next_waiter(key, last, &mut alarm) {
            last = ticket;
            let mut waiter = self.host.waiters.take(ticket.1).expect("it is queued");
            if let Some(peer) = waiter.peer.as_ref().filter(|peer| peer.is_gone()) {
                // Its connection will now read the end of its input, and close.
                peer.wake();
                continue;
            }
            let request = waiter.request.borrow();
            let (command, args) = lookup(request).expect("it has run before");
            let result = (self.check_access(&waiter.session, Context::TopLevel, command, request))
                .map_err(NoRoom::Refused)
                .and_then(|()| self.run_alone(&mut waiter.session, command, request, args));
            match (result, self.draft.block.take()) {
                (Ok(()), None) => self.host.waiters.answer(waiter),
                // Nothing was taken for it. Waiting here for memory would hold up every writer.
                (Err(NoRoom::Yet), _) if waiter.session.reply.lacks_memory() => {
                    waiter.session.reply.clear();
                    self.host.waiters.send_back(waiter);
                }
                (Err(NoRoom::Refused(error)), _) => {
                    waiter.session.reply.clear();
                    waiter.session.reply.error(error.text());
                    self.host.waiters.answer(waiter);
                }
                (result, _) => {
                    waiter.session.reply.clear();
                    let alarms = self.alarms_for(&waiter.block, waiter.session.client.db);
                    self.host.waiters.put_back(ticket, waiter);
                    self.host.waiters.set_alarms(&alarms);
                    if let Err(NoRoom::Yet) = result {
                        return false;
                    }
                }
            }
        }
        if alarm < u64::MAX {
            self.host.waiters.set_alarm(key, alarm);
        }
        true
    }
}
