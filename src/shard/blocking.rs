//! Runs waiting commands as soon as a write gives them something, before any other command can
//! take it.

use super::journal::NoRoom;
use super::waiters::{DbKey, Ticket, Waiter};
use super::{Outcome, Session, Shard};
use crate::commands::{Block, Command, Wait, lookup};
use crate::resp::Request;

impl Shard {
    #[cold]
    pub(super) fn park(&mut self, session: &mut Session, request: Request, mut block: Box<Block>) {
        let now_ms = self.host.clock.elapsed_ms();
        // The clock's own rounding must not cut the wait short.
        let until_ms = block.timeout_ms.map(|timeout| now_ms + timeout + 1);
        self.host.waiters.add(Waiter {
            session: session.stand_in(),
            request: (block.request.take()).unwrap_or_else(|| request.words().collect()),
            block,
            peer: session.peer.clone(),
        });
        session.client.waiting = Some(Wait::Key { until_ms });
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
    pub(super) fn resume(&mut self, session: &mut Session) -> Outcome {
        let id = session.client.id;
        if let Some(answered) = self.host.waiters.fetch_answer(id) {
            session.take_over(answered);
        } else if self.patience_ms(session) == Some(0) {
            self.host.waiters.take(id);
            session.reply.null_array();
        } else {
            return Outcome::Blocked;
        }
        session.client.waiting = None;
        Outcome::Done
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

    fn next_waiter(&self, key: &DbKey, after: Ticket) -> Option<Ticket> {
        let entry = self.keyspace.database(key.0).get(&key.1);
        let entry = entry.filter(|entry| !entry.is_expired(self.now_ms()));
        (self.host.waiters).next_for(key, entry.map(|entry| entry.value()), after)
    }

    #[cold]
    fn serve_key(&mut self, key: &DbKey) -> bool {
        let mut last = Ticket::default();
        while let Some(ticket) = self.next_waiter(key, last) {
            last = ticket;
            let mut waiter = self.host.waiters.take(ticket.1).expect("it is queued");
            if let Some(peer) = waiter.peer.as_ref().filter(|peer| peer.is_gone()) {
                // Its connection will now read the end of its input, and close.
                peer.wake();
                continue;
            }
            let request = waiter.request.borrow();
            let (command, args) = lookup(request).expect("it has run before");
            let result = self.run_alone(&mut waiter.session, command, request, args);
            match (result, self.draft.block.take()) {
                (Ok(()), None) => self.host.waiters.answer(waiter),
                (Err(NoRoom::Refused(error)), None) => {
                    waiter.session.reply.clear();
                    waiter.session.reply.error(error.text());
                    self.host.waiters.answer(waiter);
                }
                (result, _) => {
                    waiter.session.reply.clear();
                    self.host.waiters.put_back(ticket, waiter);
                    if let Err(NoRoom::Yet) = result {
                        return false;
                    }
                }
            }
        }
        true
    }
}
