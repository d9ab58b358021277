//! Which shard runs a request.

use super::{Outcome, Session, Shard};
use crate::commands::{Command, Handler, Scope, TransactionVerb, scanned_slot};
use crate::resp::Request;
use crate::routing::{SlotRange, SlotTable};

/// A shard's own copy of the table. It can lag, but never as to the slots that the shard serves:
/// those pause before they go, and the shard itself publishes those that come.
pub struct Routes {
    table: SlotTable,
    epoch: u64,
    /// Being handed over.
    pub paused: Option<SlotRange>,
}

impl Routes {
    pub fn new((table, epoch): (SlotTable, u64)) -> Self {
        Self {
            table,
            epoch,
            paused: None,
        }
    }
}

impl Shard {
    #[inline]
    pub fn owner(&self, slot: u16) -> usize {
        self.routes.table.owner(slot)
    }

    /// Learns of other shards' hand-overs. No request may be run after this while an earlier one
    /// of its connection is still on its way to the old owner.
    #[inline]
    pub fn update_routes(&mut self) {
        if self.host.commons.epoch() != self.routes.epoch {
            (self.routes.table, self.routes.epoch) = self.host.commons.table();
        }
    }

    /// What becomes of a request for `slot`, unless it can run here and now.
    #[inline]
    pub(super) fn divert_slot(&self, slot: u16) -> Option<Outcome> {
        if self.owner(slot) != self.index() {
            return Some(Outcome::Elsewhere(slot));
        }
        let is_paused = (self.routes.paused).is_some_and(|paused| paused.contains(slot));
        is_paused.then_some(Outcome::Stalled)
    }

    /// The same for an admitted request, whose keys lie in `slot`.
    #[inline]
    pub(super) fn divert(
        &self,
        session: &Session,
        command: &Command,
        request: Request,
        slot: Option<u16>,
    ) -> Option<Outcome> {
        let slot = match command.scope {
            _ if session.queue.is_some() => match command.handler {
                Handler::Transaction(TransactionVerb::Exec) => session.transaction_slot().ok()?,
                _ => None,
            },
            Scope::Keys => slot,
            Scope::SlotOption => scanned_slot(request),
            Scope::Server | Scope::ServerInTurn => {
                return (!session.client.is_guest).then_some(Outcome::Everywhere);
            }
        };
        self.divert_slot(slot?)
    }
}
