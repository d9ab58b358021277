//! Replies that wait for replicas, under `CLIENT DURABILITY`.

use std::ops::Range;

use super::{Outcome, Resolved, Session, Shard};
use crate::resp::Request;

const UNCONFIRMED: &str = "NOREPLICAS Too few replicas have confirmed the write. It was applied on \
                           this server, and a failover may or may not keep it.";

/// The reply of a command that may have written.
pub struct Unconfirmed {
    /// In the session's reply.
    bytes: Range<usize>,
    sequence: u64,
    replicas: usize,
    demotions: u32,
    until_ms: u64,
}

impl Shard {
    /// A write that changes nothing waits too: its reply can tell of an earlier one, as when it is
    /// a second try.
    pub(super) fn dispatch_for_confirmation(
        &mut self,
        session: &mut Session,
        request: Request,
        resolved: Resolved,
    ) -> Outcome {
        let may_write = (resolved.as_ref()).is_ok_and(|(command, _)| command.may_write());
        let (start, last_write) = (session.reply.len(), session.client.last_write);
        if session.client.waiting.is_none() {
            session.demotions = self.demotions;
        }
        let outcome = self.dispatch(session, request, resolved);
        let (wrote, is_demoted) = (
            session.client.last_write != last_write,
            !self.standing().role.takes_writes(),
        );
        let is_refusal = is_demoted || session.reply.bytes().get(start) == Some(&b'-');
        if let Some(wanted) = session.client.confirmation
            && may_write
            && outcome == Outcome::Done
            && session.queue.is_none()
            && (wrote || !is_refusal)
        {
            session.unconfirmed.push(Unconfirmed {
                bytes: start..session.reply.len(),
                sequence: self.last_sequence(),
                replicas: wanted.replicas,
                demotions: session.demotions,
                until_ms: match wanted.timeout_ms {
                    0 => u64::MAX,
                    timeout_ms => self.host.clock.elapsed_ms() + timeout_ms,
                },
            });
            self.press_sync();
        }
        outcome
    }

    fn is_confirmed(&self, reply: &Unconfirmed) -> bool {
        reply.demotions == self.demotions
            && self.host.replicas.holding(reply.sequence) >= reply.replicas
    }

    /// Says whether no reply of the session waits for replicas any longer. Those that have waited
    /// in vain are then errors, and `offsets` in the reply are moved to match.
    pub fn settle_confirmations<'o>(
        &self,
        session: &mut Session,
        offsets: impl Iterator<Item = &'o mut usize>,
    ) -> bool {
        (session.unconfirmed).retain(|reply| !self.is_confirmed(reply));
        let Some(last) = session.unconfirmed.last() else {
            return true;
        };
        let has_hope = last.demotions == self.demotions
            && self.host.clock.elapsed_ms() <= last.until_ms
            && !session
                .peer
                .as_ref()
                .is_some_and(|peer| last.until_ms == u64::MAX && peer.is_gone());
        if has_hope {
            return false;
        }
        // Where each replaced reply ended, and where it ends now.
        let (taken, mut ends) = (session.reply.take(), vec![(0, 0)]);
        let old = taken.bytes();
        for Unconfirmed { bytes, .. } in session.unconfirmed.drain(..) {
            session.reply.raw(&old[ends[ends.len() - 1].0..bytes.start]);
            session.reply.error(UNCONFIRMED);
            ends.push((bytes.end, session.reply.len()));
        }
        session.reply.raw(&old[ends[ends.len() - 1].0..]);
        for offset in offsets {
            let (old_end, new_end) = ends[ends.partition_point(|(end, _)| end <= offset) - 1];
            *offset = *offset - old_end + new_end;
        }
        true
    }
}
