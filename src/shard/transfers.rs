//! What a move between groups does to its source and its target. `handover` says when, up to the
//! coordinators' decision, which comes with a map.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::Shard;
use super::journal::NoRoom;
use crate::cluster::ClusterMap;
use crate::commands::{CommandError, Host};
use crate::record::{ClusterMigration, Op, SlotEdit, TokenEdit};
use crate::routing::SlotRange;
use crate::store::KeyCounts;

/// The target's fencing tokens must lie above these.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TokensGiven {
    last: u64,
    floor: u64,
}

impl Shard {
    pub fn map(&self) -> Option<&Arc<ClusterMap>> {
        self.host.map.as_ref()
    }

    pub(super) fn follow_map(&mut self) {
        self.chart_routes();
        self.end_foreign_subscriptions();
    }

    /// The runs within `slots` that the map gives to this shard.
    pub fn own_part_of(&self, slots: SlotRange) -> Vec<SlotRange> {
        let name = self.config().cluster_group.as_ref();
        let group = self.map().zip(name).and_then(|(map, name)| map.group(name));
        let runs = group.iter().flat_map(|group| &group.shards[self.index()]);
        runs.filter_map(|run| run.overlap(slots)).collect()
    }

    fn has_decided(&self, id: u64) -> bool {
        self.map().is_some_and(|map| map.has_decided(id))
    }

    /// Those that are frozen or sealed, while the map does not say where they belong.
    pub(super) fn undecided_slots(&self) -> Option<SlotRange> {
        let open = self.keyspace.group_migrations().undecided();
        open.filter(|it| !self.has_decided(it.id))
            .map(|it| it.slots)
    }

    pub(super) fn show_transfers(&self) {
        let seat = &self.host.commons.seats[self.index()];
        (seat.last_transfer).store(self.keyspace.group_migrations().last_id(), Relaxed);
    }

    /// Whether the record is on disk here and on that many replicas. If not, it hastens that.
    pub fn replicate(&mut self, sequence: u64, replicas: usize) -> Result<bool, CommandError> {
        if !self.sync(sequence)? {
            self.press_sync();
            return Ok(false);
        }
        Ok(self.host.replicas_holding(sequence) >= replicas)
    }

    /// Gives the record from which on nothing touches the slots' keys, on any server that has it.
    pub fn freeze(
        &mut self,
        transfer: ClusterMigration,
        resume_at: &str,
    ) -> Result<(u64, TokensGiven), NoRoom> {
        self.check_log()?;
        let sequence = self.edit_slots_with(resume_at.as_bytes(), SlotEdit::Freeze(transfer));
        self.displace(transfer.slots);
        // A claim on a cache fill is not stored data, and ends here as it would in a failover.
        drop(self.fills.take_slots(transfer.slots));
        let (last, floor) = (self.fencing.tokens.committed, self.keyspace.token_floor());
        Ok((sequence, TokensGiven { last, floor }))
    }

    /// Names a record for the whole cluster. It is empty if there is no log.
    pub fn place_of(&mut self, sequence: u64) -> String {
        let cursor = self.host().history().map(|log| log.cursor(sequence));
        let place = self.config().cluster_group.as_ref().zip(cursor);
        place.map_or(String::new(), |(group, cursor)| format!("{group}/{cursor}"))
    }

    /// Only as long as no coordinator has been told that the move can commit.
    pub fn thaw(&mut self, transfer: ClusterMigration) {
        if self.standing().role.takes_writes()
            && self.keyspace.group_migrations().undecided() == Some(transfer)
        {
            self.edit_slots(SlotEdit::Thaw(transfer));
        }
    }

    /// Removes whatever an earlier attempt or an unclean failover has left of the slots here.
    pub fn clear_slots(&mut self, slots: SlotRange) -> Result<(), NoRoom> {
        self.check_log()?;
        self.edit_slots(SlotEdit::AbortImport(slots));
        Ok(())
    }

    /// Gives the record from which on only a map ends the import.
    pub fn seal(
        &mut self,
        transfer: ClusterMigration,
        tokens: TokensGiven,
        frozen_at: &str,
    ) -> Result<u64, NoRoom> {
        self.check_log()?;
        let raises_floor = tokens.floor > self.keyspace.token_floor();
        let floor = Op::of_shard(b"", TokenEdit::RaiseFloor(tokens.floor));
        let floor_record = raises_floor.then(|| self.log_unrefused(&floor));
        self.fencing.go_on_above(tokens.last, floor_record);
        Ok(self.edit_slots_with(frozen_at.as_bytes(), SlotEdit::CompleteImport(transfer)))
    }

    /// Logs what the map has decided. `leaving` counts the frozen keys, if that is known.
    #[inline]
    pub fn settle_transfer(&mut self, leaving: KeyCounts) {
        if self.routes.is_unsettled && self.standing().role.takes_writes() {
            self.routes.is_unsettled = false;
            let latest = self.keyspace.group_migrations().latest;
            if let Some(latest) = latest.filter(|it| self.has_decided(it.id)) {
                self.carry_out_decision(latest, leaving);
            }
        }
    }

    /// The map may be many moves ahead. But no later one can have taken slots to or from this
    /// shard without a later record in its log, so it has all of these slots or none.
    #[cold]
    fn carry_out_decision(&mut self, latest: ClusterMigration, leaving: KeyCounts) {
        let (transfers, is_own) = (
            self.keyspace.group_migrations(),
            !self.own_part_of(latest.slots).is_empty(),
        );
        match (transfers.frozen.clone(), transfers.sealed, is_own) {
            (Some((frozen, _)), _, true) => self.edit_slots(SlotEdit::Thaw(frozen)),
            (Some((frozen, resume_at)), _, false) => {
                self.edit_slots_with(&resume_at, SlotEdit::Release(frozen));
                self.keyspace.set_hidden_key_counts(leaving);
            }
            (None, Some(sealed), true) => self.edit_slots(SlotEdit::Admit(sealed)),
            (None, Some(_), false) => self.abandon_import(),
            (None, None, _) => {}
        }
        let released = self.keyspace.group_migrations().released.iter();
        for slots in Vec::from_iter(released.flat_map(|slots| self.own_part_of(*slots))) {
            tracing::error!(
                "shard {} has lost the records in which slots {slots} came back to it",
                self.index()
            );
            self.abandon_import();
            self.edit_slots(SlotEdit::Admit(ClusterMigration { slots, ..latest }));
        }
    }
}
