//! The target of a migration imports the ops that the source sends, and keeps their keys hidden
//! until it owns the slots.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::effects::MigrationEffects;
use super::message::{AbortCause, LinkId, MigrationMessage, MigrationPeer, ToSource, ToTarget};
use super::steps::durability::{poll_replicated, poll_synced};
use super::steps::import::{
    AcquiredSlots, acquire_slots, begin_import, clear_slots, complete_import, import_ops,
};
use super::steps::ownership::{abort_import, running_route};
use crate::commands::CommandError;
use crate::net::link::UNEXPECTED_MESSAGE;
use crate::record::{self, Cause, ClusterMigration};
use crate::routing::SlotRange;
use crate::shard::{Shard, WriteError};

/// A source sends far fewer messages than this ahead of their answers.
const INBOX_MESSAGES_MAX: usize = 64;

/// A migration target receives the keys during one attempt at a migration.
pub struct MigrationTarget {
    slots: SlotRange,
    source: MigrationPeer,
    /// The migration as the log names it. This is `None` if the migration is local.
    coordinated: Option<ClusterMigration>,
    /// How many replicas must have the target's records.
    required_replicas: usize,
    stage: TargetStage,
    /// How much memory the imported keys take so far.
    imported_bytes: usize,
    /// The source's messages that have not been handled yet.
    inbox: VecDeque<ToTarget>,
}

#[derive(Clone, Copy)]
enum TargetStage {
    /// A coordinated migration first removes what an earlier attempt may have left of the slots.
    Clearing,
    /// The target is about to log that it expects the slots.
    Starting,
    /// The target handles the source's messages, one after another.
    Importing,
    /// The source has sent `Sync`, and the target waits until this record is durable.
    Syncing(u64),
    /// The source has sent `Commit`, and the target waits until it has synced that it is the owner.
    Acquiring(AcquiredSlots),
    /// The source has sent `CompleteImport`. The target has logged that as this record, and waits
    /// until the record is durable.
    Completing(u64),
    /// The target ignores all messages up to `Abandon`.
    Idle,
    /// The source has sent `Abandon`, and the target waits until the imported keys are freed.
    Abandoning,
}

fn refusal(reason: &str) -> WriteError {
    WriteError::Refused(CommandError::new(format!("ERR {reason}")))
}

impl MigrationTarget {
    /// Starts the target of a local migration.
    pub fn local(slots: SlotRange, source_shard: usize) -> Self {
        Self::new(slots, MigrationPeer::Shard(source_shard))
    }

    /// Starts the target of a coordinated migration, or returns why this shard cannot be that.
    pub fn coordinated(link: LinkId, id: u64, shard: &mut Shard) -> Result<Self, String> {
        let route = running_route(shard, id, |route| &route.target)?;
        if id <= shard.keyspace().cluster_migrations().last_id() {
            return Err("the target has completed an earlier attempt".into());
        }
        let slots = route.slots;
        Ok(Self {
            coordinated: Some(ClusterMigration { id, slots }),
            required_replicas: route.target.replicas,
            stage: TargetStage::Clearing,
            ..Self::new(slots, MigrationPeer::Link(link))
        })
    }

    fn new(slots: SlotRange, source: MigrationPeer) -> Self {
        Self {
            slots,
            source,
            coordinated: None,
            required_replicas: 0,
            stage: TargetStage::Starting,
            imported_bytes: 0,
            inbox: VecDeque::new(),
        }
    }

    /// Returns where the source is.
    pub fn peer(&self) -> MigrationPeer {
        self.source
    }

    /// Queues a message for the next step. A source that floods the inbox abandons the attempt.
    pub fn receive(&mut self, message: ToTarget) {
        if self.inbox.len() >= INBOX_MESSAGES_MAX || self.is_abandoned() {
            self.inbox = [ToTarget::Abandon].into();
        } else {
            self.inbox.push_back(message);
        }
    }

    fn is_abandoned(&self) -> bool {
        matches!(self.inbox.back(), Some(ToTarget::Abandon))
    }

    pub fn awaits_cutover_sync(&self) -> bool {
        matches!(
            self.stage,
            TargetStage::Acquiring(_) | TargetStage::Completing(_)
        )
    }

    /// Works toward the next answer for the source. Returns `Break` when the target has finished.
    pub fn step(&mut self, shard: &mut Shard, effects: &mut MigrationEffects) -> ControlFlow<()> {
        if let Some(ClusterMigration { id, .. }) = self.coordinated
            && (self.is_abandoned() || running_route(shard, id, |route| &route.target).is_err())
        {
            // A replica may log nothing, and only a map ends an import that is complete.
            if shard.role.takes_writes()
                && shard.keyspace().cluster_migrations().undecided().is_none()
            {
                abort_import(shard);
            }
            return ControlFlow::Break(());
        }
        if self.is_abandoned() {
            self.inbox.clear();
            abort_import(shard);
            self.stage = TargetStage::Abandoning;
        }
        let answer = match self.advance(shard) {
            Ok(Some(answer)) => answer,
            Ok(None) | Err(WriteError::Backpressure) => return ControlFlow::Continue(()),
            Err(WriteError::Refused(error)) => {
                ToSource::Aborted(AbortCause::on_shard(shard, &error))
            }
        };
        if let ToSource::Aborted(_) = answer {
            self.stage = TargetStage::Idle;
        }
        let has_finished = matches!(answer, ToSource::Acquired { .. } | ToSource::Abandoned);
        effects.send(self.source, MigrationMessage::ToSource(answer));
        effects.has_more |= !self.inbox.is_empty();
        if has_finished {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Goes from stage to stage until there is an answer for the source. Returns `None` if the
    /// target must wait first.
    fn advance(&mut self, shard: &mut Shard) -> Result<Option<ToSource>, WriteError> {
        loop {
            match self.stage {
                // The next edit of slots would free all removed keys at once, and stall the shard.
                TargetStage::Clearing | TargetStage::Starting | TargetStage::Abandoning
                    if shard.keyspace().has_deferred_deletes() =>
                {
                    return Ok(None);
                }
                TargetStage::Clearing => {
                    clear_slots(shard, self.slots)?;
                    self.stage = TargetStage::Starting;
                }
                TargetStage::Starting => {
                    begin_import(shard, self.slots)?;
                    self.stage = TargetStage::Importing;
                }
                TargetStage::Importing if shard.keyspace().importing_slots().is_none() => {
                    return Ok(Some(ToSource::Aborted(AbortCause::Flush)));
                }
                TargetStage::Importing => {
                    // A message stays in the inbox until it has been handled, since the log may
                    // have no room for it yet.
                    self.stage = match self.inbox.front_mut() {
                        Some(ToTarget::Ops(ops)) => {
                            if self.coordinated.is_some() && !are_imports_of(self.slots, ops) {
                                return Err(refusal(
                                    "the source has sent ops that are not of the slots",
                                ));
                            }
                            import_ops(shard, ops, &mut self.imported_bytes)?;
                            self.inbox.pop_front();
                            return Ok(Some(ToSource::Imported(
                                shard.keyspace().hidden_key_counts().keys,
                            )));
                        }
                        Some(ToTarget::Sync) => TargetStage::Syncing(shard.log().last_sequence()),
                        Some(ToTarget::Commit(cutover)) => {
                            TargetStage::Acquiring(acquire_slots(shard, cutover)?)
                        }
                        Some(ToTarget::CompleteImport { tokens, frozen_at }) => {
                            let migration = self
                                .coordinated
                                .ok_or_else(|| refusal(UNEXPECTED_MESSAGE))?;
                            let sequence = complete_import(shard, migration, *tokens, frozen_at)?;
                            TargetStage::Completing(sequence)
                        }
                        Some(ToTarget::Begin { .. } | ToTarget::Abandon) | None => return Ok(None),
                    };
                    self.inbox.pop_front();
                }
                TargetStage::Syncing(sequence) => return self.finish_sync(shard, sequence),
                TargetStage::Completing(sequence) => {
                    return self.finish_completing(shard, sequence);
                }
                TargetStage::Acquiring(acquired) => return Ok(finish_commit(shard, acquired)),
                TargetStage::Idle => return Ok(None),
                TargetStage::Abandoning => return Ok(Some(ToSource::Abandoned)),
            }
        }
    }

    /// Returns the answer to `Sync`, once record `sequence` is on disk here and on the replicas.
    fn finish_sync(
        &mut self,
        shard: &mut Shard,
        sequence: u64,
    ) -> Result<Option<ToSource>, WriteError> {
        // This waits for every connected replica, since any replica may serve reads.
        // `CompleteImport` waits only for the required replicas, since the slots are then frozen.
        let replicas = shard.role.replicas().count().max(self.required_replicas);
        if !poll_replicated(shard, sequence, replicas).map_err(WriteError::Refused)? {
            return Ok(None);
        }
        self.stage = TargetStage::Importing;
        let history = shard.log().history();
        let cursor = history.map(|log| log.cursor(sequence).to_string());
        Ok(Some(ToSource::Synced(cursor)))
    }

    /// Returns the answer to `CompleteImport`, once record `sequence` is on disk here and on enough
    /// replicas.
    fn finish_completing(
        &mut self,
        shard: &mut Shard,
        sequence: u64,
    ) -> Result<Option<ToSource>, WriteError> {
        let is_replicated = poll_replicated(shard, sequence, self.required_replicas);
        if !is_replicated.map_err(WriteError::Refused)? {
            return Ok(None);
        }
        self.stage = TargetStage::Idle;
        Ok(Some(ToSource::ImportCompleted(
            shard.keyspace().hidden_key_counts(),
        )))
    }
}

/// Starts serving the slots and returns the answer to `Commit`, once the sync of the commit's record
/// has ended.
fn finish_commit(shard: &mut Shard, acquired: AcquiredSlots) -> Option<ToSource> {
    let sync_error = match poll_synced(shard, acquired.migration.target_sequence) {
        Ok(false) => return None,
        Ok(true) => None,
        // The record may be on disk, so the source must never write to the slots again.
        Err(error) => Some(format!("shard {}: {}", shard.index(), error.text())),
    };
    shard.server().ownership.publish(acquired.migration);
    shard.update_routes();
    Some(ToSource::Acquired {
        acquired,
        sync_error,
    })
}

/// Returns whether all ops are imports of keys in `slots`. Ops that arrive over a link must touch
/// nothing but the hidden keys.
fn are_imports_of(slots: SlotRange, ops: &[u8]) -> bool {
    record::ops(ops).all(|op| {
        op.and_then(|op| op.envelope()).is_ok_and(|envelope| {
            envelope.cause == Cause::Import
                && envelope.db == 0
                && !envelope.is_shard_wide()
                && !envelope.is_bookkeeping()
                && slots.has_key(envelope.key)
        })
    })
}
