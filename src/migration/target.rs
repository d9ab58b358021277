//! The shard that slots are moved to.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::message::OUT_OF_TURN;
use super::{AbortCause, LinkId, MigrationEffects, MigrationMessage, Peer, ToSource, ToTarget};
use crate::commands::{CommandError, running_route};
use crate::record::{self, Cause, ClusterMigration};
use crate::routing::SlotRange;
use crate::shard::{Acquired, NoRoom, Shard};

/// Far more than a source sends ahead of its answers.
const LETTERS_MAX: usize = 64;

pub struct Arrival {
    slots: SlotRange,
    pub from: Peer,
    /// If coordinators commit it. With how many replicas must have the target's records.
    transfer: Option<(ClusterMigration, usize)>,
    stage: Stage,
    taken_bytes: usize,
    letters: VecDeque<ToTarget>,
}

#[derive(Clone, Copy)]
enum Stage {
    Clearing,
    Starting,
    Importing,
    /// For this record, at the source's request.
    Syncing(u64),
    Acquiring(Acquired),
    Sealing(u64),
    /// It passes over all letters up to `Abandon`.
    Idle,
    Abandoning,
}

fn refusal(reason: &str) -> NoRoom {
    NoRoom::Refused(CommandError::new(format!("ERR {reason}")))
}

impl Arrival {
    pub fn new(slots: SlotRange, from: Peer) -> Self {
        Self {
            slots,
            from,
            transfer: None,
            stage: Stage::Starting,
            taken_bytes: 0,
            letters: VecDeque::new(),
        }
    }

    pub fn over(link: LinkId, id: u64, shard: &mut Shard) -> Result<Self, String> {
        let route = running_route(shard.host(), id, |route| &route.target)?;
        if id <= shard.keyspace().group_migrations().last_id() {
            return Err("the target has sealed an earlier attempt".into());
        }
        let slots = route.slots;
        Ok(Self {
            transfer: Some((ClusterMigration { id, slots }, route.target.replicas)),
            stage: Stage::Clearing,
            ..Self::new(slots, Peer::Link(link))
        })
    }

    pub fn receive(&mut self, letter: ToTarget) {
        let has_ended = matches!(self.letters.back(), Some(ToTarget::Abandon));
        if self.letters.len() >= LETTERS_MAX || has_ended {
            self.letters = [ToTarget::Abandon].into();
        } else {
            self.letters.push_back(letter);
        }
    }

    pub fn awaits_last_sync(&self) -> bool {
        matches!(self.stage, Stage::Acquiring(_) | Stage::Sealing(_))
    }

    /// Breaks when its part is over.
    pub fn step(&mut self, shard: &mut Shard, effects: &mut MigrationEffects) -> ControlFlow<()> {
        let is_abandoned = matches!(self.letters.back(), Some(ToTarget::Abandon));
        if let Some((ClusterMigration { id, .. }, _)) = self.transfer
            && (is_abandoned || running_route(shard.host(), id, |route| &route.target).is_err())
        {
            if shard.standing().role.takes_writes()
                && shard.keyspace().group_migrations().undecided().is_none()
            {
                shard.abandon_import();
            }
            return ControlFlow::Break(());
        }
        if is_abandoned {
            self.letters.clear();
            shard.abandon_import();
            self.stage = Stage::Abandoning;
        }
        let answer = match self.advance(shard) {
            Ok(answer) => answer,
            Err(NoRoom::Yet) => None,
            Err(NoRoom::Refused(error)) => {
                Some(ToSource::Interrupted(AbortCause::on_shard(shard, &error)))
            }
        };
        let Some(answer) = answer else {
            return ControlFlow::Continue(());
        };
        if let ToSource::Interrupted(_) = answer {
            self.stage = Stage::Idle;
        }
        let is_over = matches!(answer, ToSource::Acquired(..) | ToSource::Abandoned);
        effects.post(self.from, MigrationMessage::ToSource(answer));
        effects.has_more |= !self.letters.is_empty();
        match is_over {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    /// Goes on until it has an answer for the source, or must wait.
    fn advance(&mut self, shard: &mut Shard) -> Result<Option<ToSource>, NoRoom> {
        let replicas = self.transfer.map_or(0, |(_, replicas)| replicas);
        loop {
            self.stage = match self.stage {
                // The next edit of slots would free them all at once.
                Stage::Clearing | Stage::Starting | Stage::Abandoning
                    if shard.keyspace().has_deferred_deletes() =>
                {
                    return Ok(None);
                }
                Stage::Clearing => shard.clear_slots(self.slots).map(|()| Stage::Starting)?,
                Stage::Starting => shard.expect_slots(self.slots).map(|()| Stage::Importing)?,
                Stage::Importing if shard.keyspace().importing_slots().is_none() => {
                    return Ok(Some(ToSource::Interrupted(AbortCause::Flush)));
                }
                Stage::Importing => {
                    let transfer =
                        || (self.transfer.map(|it| it.0)).ok_or_else(|| refusal(OUT_OF_TURN));
                    let next = match self.letters.front_mut() {
                        Some(ToTarget::Ops(ops)) => {
                            if self.transfer.is_some() && !are_imports_of(self.slots, ops) {
                                return Err(refusal(
                                    "the source has sent ops that are not of the slots",
                                ));
                            }
                            shard.import(ops, &mut self.taken_bytes)?;
                            self.letters.pop_front();
                            return Ok(Some(ToSource::TookOps(
                                shard.keyspace().hidden_key_counts().keys,
                            )));
                        }
                        Some(ToTarget::Sync) => Stage::Syncing(shard.last_sequence()),
                        Some(ToTarget::Commit(parting)) => {
                            Stage::Acquiring(shard.acquire(parting)?)
                        }
                        Some(ToTarget::Seal(tokens)) => {
                            Stage::Sealing(shard.seal(transfer()?, *tokens, "")?)
                        }
                        Some(ToTarget::SealAfter(tokens, frozen_at)) => {
                            Stage::Sealing(shard.seal(transfer()?, *tokens, frozen_at)?)
                        }
                        Some(ToTarget::Begin { .. } | ToTarget::Abandon) | None => return Ok(None),
                    };
                    self.letters.pop_front();
                    next
                }
                Stage::Syncing(sequence) => {
                    // Any of them may serve reads. Once the slots are frozen, the fewest will do.
                    let all = shard.replicas().count().max(replicas);
                    if !shard.replicate(sequence, all).map_err(NoRoom::Refused)? {
                        return Ok(None);
                    }
                    self.stage = Stage::Importing;
                    let cursor = shard.host().history().map(|log| log.cursor(sequence));
                    return Ok(Some(ToSource::Synced(cursor.map(|it| it.to_string()))));
                }
                Stage::Sealing(sequence) => {
                    if !shard
                        .replicate(sequence, replicas)
                        .map_err(NoRoom::Refused)?
                    {
                        return Ok(None);
                    }
                    self.stage = Stage::Idle;
                    return Ok(Some(ToSource::Sealed(shard.keyspace().hidden_key_counts())));
                }
                Stage::Acquiring(acquired) => {
                    let doubt = match shard.sync(acquired.handover.target_sequence) {
                        Ok(false) => return Ok(None),
                        Ok(true) => None,
                        // The record may be on disk, so the source must never write again.
                        Err(error) => Some(format!("shard {}: {}", shard.index(), error.text())),
                    };
                    shard.commons().publish(acquired.handover);
                    shard.update_routes();
                    return Ok(Some(ToSource::Acquired(acquired, doubt)));
                }
                Stage::Idle => return Ok(None),
                Stage::Abandoning => return Ok(Some(ToSource::Abandoned)),
            };
        }
    }
}

/// What comes over a link must not touch anything but the hidden keys.
fn are_imports_of(slots: SlotRange, ops: &[u8]) -> bool {
    record::ops(ops).all(|op| {
        op.and_then(|op| op.envelope()).is_ok_and(|it| {
            (it.cause, it.db) == (Cause::Import, 0)
                && !it.is_shard_wide()
                && !it.is_bookkeeping()
                && slots.has_key(it.key)
        })
    })
}
