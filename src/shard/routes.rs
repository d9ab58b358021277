//! Which shard runs a request, or to which server its client must turn.

use super::{Outcome, Session, Shard};
use crate::cluster::Role;
use crate::commands::{
    Command, CommandError, Handler, Host, NO_MAP, Result, Scope, TransactionVerb, scanned_slot,
};
use crate::resp::Request;
use crate::routing::{SlotRange, SlotTable};

/// The owner of a slot that no shard of this server can serve just now.
const NOBODY: usize = u8::MAX as usize;
/// A hand-over between groups is usually over by then, and not every client tries again.
const HOLD_MS: u64 = 250;

/// A shard's own copy of the table. It can lag, but never as to the slots that the shard serves:
/// those pause before they go, and the shard itself publishes those that come.
pub struct Routes {
    table: SlotTable,
    epoch: u64,
    /// Being handed over within the server.
    pub paused: Option<SlotRange>,
    /// The elapsed time at which the map or the log's transfers last changed.
    charted_ms: u64,
    /// Whether the log has not been brought in line with the map since then.
    pub is_unsettled: bool,
}

impl Routes {
    pub fn new((table, epoch): (SlotTable, u64)) -> Self {
        Self {
            table,
            epoch,
            paused: None,
            charted_ms: 0,
            is_unsettled: false,
        }
    }
}

impl Shard {
    /// The shard that answers for a slot. Any can say that it is another group's.
    #[inline]
    pub fn owner(&self, slot: u16) -> usize {
        match self.routes.table.owner(slot) {
            NOBODY => self.index(),
            owner => owner,
        }
    }

    /// Learns of other shards' hand-overs. No request may be run after this while an earlier one
    /// of its connection is still on its way to the old owner.
    #[inline]
    pub fn update_routes(&mut self) {
        if self.host.commons.epoch() != self.routes.epoch {
            (self.routes.table, self.routes.epoch) = self.host.commons.table();
            self.chart_routes();
        }
    }

    /// In a group, the shard serves what the map gives it and its own log does not withhold.
    /// Either can be the newer.
    pub(super) fn chart_routes(&mut self) {
        self.show_transfers();
        let Some(name) = &self.config().cluster_group else {
            return;
        };
        let (mut table, map) = (SlotTable::new(1), self.host.map.as_deref());
        table.assign(SlotRange::ALL, NOBODY);
        let group = map.and_then(|map| map.group(name));
        for (shard, runs) in group.iter().flat_map(|it| it.shards.iter().enumerate()) {
            runs.iter().for_each(|slots| table.assign(*slots, shard));
        }
        let transfers = self.keyspace.group_migrations();
        let withheld = (transfers.released.iter().copied())
            .chain(transfers.frozen_slots())
            .chain(self.keyspace.importing_slots());
        for slots in withheld.flat_map(|slots| self.own_part_of(slots)) {
            table.assign(slots, NOBODY);
        }
        if let Some(slots) = self.undecided_slots() {
            table.assign(slots, NOBODY);
        }
        (self.routes.table, self.routes.is_unsettled) = (table, true);
        self.routes.charted_ms = self.host.clock.elapsed_ms();
        self.has_freed_commands = true;
    }

    /// What becomes of a request for `slot`, unless it can run here and now.
    #[inline]
    pub(super) fn divert_slot(&self, slot: u16) -> Result<Option<Outcome>> {
        match self.routes.table.owner(slot) {
            owner if owner == self.index() => {
                let is_paused = (self.routes.paused).is_some_and(|paused| paused.contains(slot));
                Ok(is_paused.then_some(Outcome::Stalled))
            }
            NOBODY => self.turn_away(slot).map(Some),
            _ => Ok(Some(Outcome::Elsewhere(slot))),
        }
    }

    #[cold]
    fn turn_away(&self, slot: u16) -> Result<Outcome> {
        if !self.undecided_slots().is_some_and(|it| it.contains(slot)) {
            self.host.check_group_has(slot)?;
        }
        match self.host.clock.elapsed_ms() - self.routes.charted_ms {
            ..HOLD_MS => Ok(Outcome::Stalled),
            _ => Err(CommandError::fixed(
                "TRYAGAIN The slot is being handed over. Nothing ran",
            )),
        }
    }

    /// Cluster clients look for a new primary only after these errors, and not after `READONLY`.
    #[cold]
    fn refer_to_primary(&self, slot: u16) -> CommandError {
        let Some((group, shard)) = self.host.map.as_ref().map(|map| map.owner(slot)) else {
            return NO_MAP;
        };
        let follows = matches!(self.standing().role, Role::Replica(Some(_)));
        let is_foreign = Some(&group.name) != self.config().cluster_group.as_ref();
        match is_foreign || (follows && group.address != self.host.mapped_address()) {
            true => CommandError::moved(slot, &group.address.for_shard(shard)),
            false => CommandError::fixed("CLUSTERDOWN The slot's group has no primary just now"),
        }
    }

    /// The same for an admitted request, whose keys lie in `slot`.
    #[inline]
    pub(super) fn divert(
        &self,
        session: &Session,
        command: &Command,
        request: Request,
        slot: Option<u16>,
    ) -> Result<Option<Outcome>> {
        let is_exec = matches!(command.handler, Handler::Transaction(TransactionVerb::Exec));
        let slot = match command.scope {
            _ if is_exec => session.transaction_slot().unwrap_or(None),
            Scope::Keys => slot,
            Scope::SlotOption => scanned_slot(request),
            Scope::Server | Scope::ServerInTurn if !session.client.is_guest => {
                return Ok(Some(Outcome::Everywhere));
            }
            // A flush would hit one copy of the slots, and it is not known which one counts.
            Scope::ServerInTurn if command.may_write() && self.standing().role.takes_writes() => {
                return Ok(self
                    .keyspace
                    .group_migrations()
                    .undecided()
                    .map(|_| Outcome::Stalled));
            }
            Scope::Server | Scope::ServerInTurn => None,
        };
        let Some(slot) = slot else { return Ok(None) };
        if !self.standing().role.takes_writes()
            && self.config().cluster_group.is_some()
            && command.may_write()
            && (!is_exec || session.transaction_may_write())
        {
            return Err(self.refer_to_primary(slot));
        }
        let is_queued = session.queue.is_some() && !is_exec;
        Ok(self.divert_slot(slot)?.filter(|_| !is_queued))
    }
}
