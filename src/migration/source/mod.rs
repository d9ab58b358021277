//! The source is the shard that the slots migrate from. It leads the migration: it copies the keys,
//! catches up with the writes, and decides when to cut over. `stage.rs` lists its stages.

mod coordinated;
mod stage;

use std::collections::VecDeque;
use std::ops::ControlFlow;

use self::Transition::{GoTo, WaitIn};
use self::coordinated::CoordinatedSource;
use self::stage::{CutoverPause, SourceStage};
use super::effects::MigrationEffects;
use super::job::{MigrationJob, MigrationJobResult};
use super::message::{AbortCause, MigrationMessage, MigrationPeer, ToSource, ToTarget};
use super::reader::SlotReader;
use super::slots_file::SlotsFile;
use super::steps::durability::{poll_replicated, poll_synced};
use super::steps::export::{
    cluster_cursor, drain_capture, end_export, pause_slots, scan_into_capture, start_capture,
};
use super::steps::ownership::drop_slots;
use super::steps::status::update_status;
use crate::cluster::{MigrationState, MigrationStatus};
use crate::commands::CommandError;
use crate::net::link::UNEXPECTED_MESSAGE;
use crate::record::OpBuffer;
use crate::routing::SlotRange;
use crate::shard::{Shard, WriteError};
use crate::store::KeyCounts;

/// The target imports one message per event-loop iteration, and a message of this size takes it
/// well under a millisecond.
const MESSAGE_BYTES: usize = 32 << 10;
/// The source sends this many `Ops` messages ahead of their answers.
const IN_FLIGHT_MAX: usize = 8;
/// While this many messages wait to be sent, the source reads nothing more.
const BACKLOG_MAX: usize = 32;
/// Once a round through the log finds less than this, the change capture takes over from the log.
const SHORT_ROUND_BYTES: usize = 1 << 20;
/// The cutover begins once no more than this is left to send.
const CUTOVER_BYTES_MAX: usize = 8 << 10;
/// After this many rounds through the log, the change capture takes over however long the last
/// round was, since writers may be as fast as the copy.
const LOG_ROUNDS_MAX: u64 = 8;
/// After this many rounds of draining the change capture, the cutover begins however much is left.
const CAPTURE_ROUNDS_MAX: u64 = 64;

/// This is the source's state during one migration, which may take several attempts.
pub struct MigrationSource {
    slots: SlotRange,
    target_shard: usize,
    /// This is `None` if the migration is local.
    coordinated: Option<CoordinatedSource>,
    /// The keys that the target holds once its import is complete.
    completed_keys: KeyCounts,
    stage: SourceStage,
    /// The messages that wait to be sent to the target.
    backlog: VecDeque<ToTarget>,
    /// How many `Ops` messages the target has not answered yet.
    in_flight: usize,
    is_job_running: bool,
    /// The rounds of this attempt. The count starts again when the change capture takes over.
    rounds: u64,
    /// How many bytes of ops the present round has found.
    round_bytes: usize,
}

enum Transition {
    /// Enter this stage, and go on with it in the same step.
    GoTo(SourceStage),
    /// Enter this stage, and end the step.
    WaitIn(SourceStage),
}

impl MigrationSource {
    /// Starts the migration that `request` describes.
    pub fn new(request: &MigrationStatus) -> Self {
        let coordinated = request.coordinated.as_ref();
        let of_group = coordinated.map(|(_, route)| format!(" of {}", route.target.group));
        tracing::info!(
            "migrating slots {} from shard {} to shard {}{}",
            request.slots,
            request.source_shard,
            request.target_shard,
            of_group.unwrap_or_default()
        );
        Self {
            slots: request.slots,
            target_shard: request.target_shard,
            coordinated: coordinated.map(|(id, route)| CoordinatedSource::new(*id, route.clone())),
            completed_keys: KeyCounts::default(),
            stage: SourceStage::Starting,
            backlog: VecDeque::new(),
            in_flight: 0,
            is_job_running: false,
            rounds: 0,
            round_bytes: 0,
        }
    }

    /// Returns where the target is.
    pub fn peer(&self) -> MigrationPeer {
        match &self.coordinated {
            Some(coordinated) => MigrationPeer::Link(coordinated.link()),
            None => MigrationPeer::Shard(self.target_shard),
        }
    }

    pub fn completed_keys(&self) -> KeyCounts {
        self.completed_keys
    }

    pub fn awaits_cutover_sync(&self) -> bool {
        matches!(
            self.stage,
            SourceStage::Paused(..) | SourceStage::Frozen { .. }
        )
    }

    /// Advances until the source must wait. Returns `Break` when the migration is over.
    pub fn step(&mut self, shard: &mut Shard, effects: &mut MigrationEffects) -> ControlFlow<()> {
        self.check_coordinated(shard);
        let capture = shard.observers.capture.as_ref();
        if capture.is_some_and(|capture| capture.has_seen_flush()) {
            self.abort(shard, AbortCause::Flush);
        }
        loop {
            let stage = std::mem::replace(&mut self.stage, SourceStage::Starting);
            match self.advance(stage, shard, effects) {
                Ok(GoTo(stage)) => self.stage = stage,
                Ok(WaitIn(stage)) => {
                    self.stage = stage;
                    break;
                }
                Err(error) => self.abort(shard, AbortCause::on_shard(shard, &error)),
            }
        }
        while self.in_flight < IN_FLIGHT_MAX
            && let Some(message) = self.backlog.pop_front()
        {
            self.in_flight += usize::from(matches!(message, ToTarget::Ops(_)));
            effects.send(self.peer(), MigrationMessage::ToTarget(message));
        }
        match self.stage {
            SourceStage::Ending(state) if !self.is_job_running => {
                report_end(shard, state);
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    /// Ends a coordinated migration if a map has decided it, if it has timed out, or if this server
    /// has stopped being a primary.
    fn check_coordinated(&mut self, shard: &mut Shard) {
        let Some(coordinated) = &mut self.coordinated else {
            return;
        };
        if let SourceStage::Ending(_) = self.stage {
            return;
        }
        let is_syncing = matches!(self.stage, SourceStage::Syncing { .. });
        let timeout = coordinated.check_timeouts(shard, is_syncing);
        if coordinated.is_running(shard) {
            if let Some(cause) = timeout {
                self.abort(shard, AbortCause::Failure(cause.into()));
            }
            return;
        }
        let still_mapped = shard.routes.mapped_part_of(&shard.context, self.slots);
        let cause = if !shard.role.takes_writes() {
            "the source is no longer a primary"
        } else if still_mapped.is_empty() {
            // The map gives the slots to the target, so the coordinators have committed.
            coordinated.report_freeze(shard);
            end_export(shard);
            self.stage = SourceStage::Ending(MigrationState::Done);
            return;
        } else {
            "the coordinators have cancelled it"
        };
        if let SourceStage::Ready = self.stage {
            // `abort` does nothing in `Ready`, since it must not thaw slots that may be committed.
            // Here the map has already thawed them, or this server may log nothing.
            self.stage = SourceStage::Completing;
        }
        self.abort(shard, AbortCause::Failure(cause.into()));
    }

    /// Does the work of one stage, and returns the next stage.
    fn advance(
        &mut self,
        stage: SourceStage,
        shard: &mut Shard,
        effects: &mut MigrationEffects,
    ) -> Result<Transition, CommandError> {
        let replicas = self
            .coordinated
            .as_ref()
            .map_or(0, CoordinatedSource::required_replicas);
        Ok(match stage {
            SourceStage::Starting => self.start_attempt(shard, effects)?,
            SourceStage::AwaitingSnapshot(reader)
                if shard.log().has_snapshot(reader.goal_sequence)? =>
            {
                GoTo(SourceStage::Reading(Some(reader)))
            }
            SourceStage::Reading(Some(reader)) if self.backlog.len() < BACKLOG_MAX => {
                self.read(reader, shard, effects)?
            }
            SourceStage::Walking if self.backlog.len() < BACKLOG_MAX => {
                if !scan_into_capture(shard) {
                    return Ok(GoTo(SourceStage::Draining));
                }
                self.queue_ops(&drain_capture(shard));
                effects.has_more = true;
                WaitIn(SourceStage::Walking)
            }
            SourceStage::Draining => {
                self.start_round(shard);
                self.queue_ops(&drain_capture(shard));
                self.backlog.push_back(ToTarget::Sync);
                GoTo(SourceStage::Syncing {
                    sequence: shard.log().last_sequence(),
                    is_target_synced: false,
                })
            }
            SourceStage::Syncing {
                sequence,
                is_target_synced,
            } if poll_replicated(shard, sequence, replicas)? && is_target_synced => {
                self.try_cutover(shard)?.map_or(WaitIn(stage), GoTo)
            }
            SourceStage::Paused(cutover, pause) if poll_synced(shard, cutover.sequence)? => {
                self.backlog.push_back(ToTarget::Commit(cutover));
                WaitIn(SourceStage::Committing(pause))
            }
            SourceStage::Frozen { sequence, tokens }
                if poll_replicated(shard, sequence, replicas)? =>
            {
                let frozen_at = cluster_cursor(shard, sequence);
                self.backlog
                    .push_back(ToTarget::CompleteImport { tokens, frozen_at });
                WaitIn(SourceStage::Completing)
            }
            SourceStage::Cleaning => self.clean_up(shard, effects),
            SourceStage::Abandoning {
                cause,
                is_confirmed: true,
            } if !self.is_job_running => {
                self.in_flight = 0;
                GoTo(match cause {
                    AbortCause::Flush => SourceStage::Starting,
                    AbortCause::Failure(_) => SourceStage::Ending(MigrationState::Cancelled),
                })
            }
            stage => WaitIn(stage),
        })
    }

    fn start_attempt(
        &mut self,
        shard: &mut Shard,
        effects: &mut MigrationEffects,
    ) -> Result<Transition, CommandError> {
        let writable = shard.db.check_writable();
        if matches!(writable, Err(WriteError::Backpressure))
            || shard.keyspace().has_deferred_deletes()
        {
            return Ok(WaitIn(SourceStage::Starting));
        }
        // The target is contacted even if the log has failed, so that every attempt ends in the
        // same way.
        let slots = self.slots;
        let source_shard = shard.index();
        match &self.coordinated {
            Some(coordinated) => effects.dial = Some(coordinated.dial_request(shard)),
            None => {
                let begin = ToTarget::Begin {
                    slots,
                    source_shard,
                };
                effects.send(self.peer(), MigrationMessage::ToTarget(begin));
            }
        }
        if let Err(WriteError::Refused(error)) = writable {
            return Err(error);
        }
        self.rounds = 0;
        self.start_round(shard);
        let Some(dir) = shard.log().data_dir().cloned() else {
            start_capture(shard, slots);
            return Ok(GoTo(SourceStage::Walking));
        };
        let snapshot_sequence = shard.request_snapshot()?;
        let reader = SlotReader::new(dir, source_shard, slots, snapshot_sequence);
        Ok(GoTo(SourceStage::AwaitingSnapshot(Box::new(reader))))
    }

    /// Starts the next job of a round through the snapshot or the log, or else the next round.
    fn read(
        &mut self,
        mut reader: Box<SlotReader>,
        shard: &mut Shard,
        effects: &mut MigrationEffects,
    ) -> Result<Transition, CommandError> {
        if reader.is_at_goal() {
            if shard.observers.capture.as_ref().is_some() {
                // The reader has reached the record after which the change capture has every write.
                self.rounds = 0;
                return Ok(GoTo(SourceStage::Draining));
            }
            let was_short = self.rounds > 1 && self.round_bytes < SHORT_ROUND_BYTES;
            if was_short || self.rounds >= LOG_ROUNDS_MAX {
                start_capture(shard, self.slots);
            }
            reader.goal_sequence = shard.log().last_sequence();
            self.start_round(shard);
            return Ok(GoTo(SourceStage::Reading(Some(reader))));
        }
        if !poll_synced(shard, reader.goal_sequence)? {
            return Ok(WaitIn(SourceStage::Reading(Some(reader))));
        }
        self.start_job(MigrationJob::Read(reader), effects);
        Ok(WaitIn(SourceStage::Reading(None)))
    }

    /// Pauses or freezes the slots, if little enough is left to send, and returns the next stage.
    /// Returns `None` while the log has no room, or a server-wide command such as a flush runs.
    fn try_cutover(&mut self, shard: &mut Shard) -> Result<Option<SourceStage>, CommandError> {
        let capture = shard.observers.capture.as_ref();
        let is_behind = capture.is_some_and(|capture| capture.len() > CUTOVER_BYTES_MAX);
        if is_behind && self.rounds < CAPTURE_ROUNDS_MAX {
            return Ok(Some(SourceStage::Draining));
        }
        // A flush goes on after its client has gone, and so can outlast that client's lock.
        let server = shard.server();
        let Some(flush_lock) = server
            .try_lock_all_shards()
            .filter(|_| !server.is_flushing())
        else {
            // The source keeps draining, since the flush may be waiting for room in the capture.
            return Ok(is_behind.then_some(SourceStage::Draining));
        };
        let stage = if let Some(coordinated) = &mut self.coordinated {
            match coordinated.freeze(shard) {
                Ok((sequence, tokens)) => SourceStage::Frozen { sequence, tokens },
                Err(WriteError::Backpressure) => return Ok(None),
                Err(WriteError::Refused(error)) => return Err(error),
            }
        } else {
            let pause = CutoverPause {
                _flush_lock: flush_lock,
                since_micros: shard.context.clock().now_micros(),
            };
            SourceStage::Paused(Box::new(pause_slots(shard, self.slots)), pause)
        };
        self.queue_ops(&drain_capture(shard));
        Ok(Some(stage))
    }

    fn clean_up(&mut self, shard: &mut Shard, effects: &mut MigrationEffects) -> Transition {
        let drop_sequence = shard.db.last_ownership_change();
        // The migration stands even if the record that drops the slots cannot be synced, because
        // the next start would log that record.
        let is_sync_over = matches!(shard.db.check_writable(), Err(WriteError::Refused(_)))
            || poll_synced(shard, drop_sequence).unwrap_or(true);
        if shard.keyspace().has_deferred_deletes() || !is_sync_over {
            return WaitIn(SourceStage::Cleaning);
        }
        if let Some(file) = SlotsFile::of(shard) {
            self.start_job(MigrationJob::WriteSlots(file), effects);
        }
        WaitIn(SourceStage::Ending(MigrationState::Done))
    }

    /// Ends the attempt, and serves the slots again. This must never be called once the target of a
    /// local migration may have acquired the slots.
    fn abort(&mut self, shard: &mut Shard, mut cause: AbortCause) {
        if let SourceStage::Abandoning { .. } | SourceStage::Ready | SourceStage::Ending(_) =
            self.stage
        {
            return;
        }
        end_export(shard);
        self.backlog.clear();
        self.in_flight = 0;
        if let Some(coordinated) = &mut self.coordinated {
            // A migration freezes only once, so that its id names a single record.
            if coordinated.is_frozen() && matches!(cause, AbortCause::Flush) {
                cause = AbortCause::Failure("the target was flushed during the cutover".into());
            }
            coordinated.end_attempt(shard);
        } else {
            self.backlog.push_back(ToTarget::Abandon);
        }
        if let AbortCause::Failure(error) = &cause {
            update_status(shard, |status| {
                status.state = MigrationState::Cancelling;
                status.error = Some(error.clone());
            });
        }
        self.stage = SourceStage::Abandoning {
            cause,
            // A closed link brings no confirmation, and needs none.
            is_confirmed: self.coordinated.is_some(),
        };
    }

    /// Handles an answer from the target.
    pub fn receive(&mut self, shard: &mut Shard, message: ToSource) {
        match (message, &mut self.stage) {
            (ToSource::Abandoned, SourceStage::Abandoning { is_confirmed, .. }) => {
                *is_confirmed = true
            }
            (_, SourceStage::Abandoning { .. }) => {}
            (ToSource::Imported(keys), _) if self.in_flight > 0 => {
                self.in_flight -= 1;
                update_status(shard, |status| status.keys = keys);
            }
            (ToSource::ImportCompleted(keys), SourceStage::Completing) => {
                self.stage = SourceStage::Ready;
                self.completed_keys = keys;
                end_export(shard);
                update_status(shard, |status| status.is_ready = true);
            }
            (
                ToSource::Synced(cursor),
                SourceStage::Syncing {
                    is_target_synced, ..
                },
            ) => {
                *is_target_synced = true;
                if let Some(coordinated) = &mut self.coordinated
                    && let Some(cursor) = cursor
                {
                    coordinated.target_cursor = cursor;
                }
            }
            (ToSource::Aborted(cause), _) => self.abort(shard, cause),
            (
                ToSource::Acquired {
                    acquired,
                    sync_error,
                },
                SourceStage::Committing(pause),
            ) => {
                drop_slots(shard, acquired.migration, sync_error.is_none());
                shard.db.set_hidden_keys(acquired.keys);
                end_export(shard);
                let now_micros = shard.context.clock().now_micros();
                let freeze_micros = now_micros.saturating_sub(pause.since_micros);
                update_status(shard, |status| {
                    status.state = MigrationState::Cleaning;
                    status.freeze_micros = Some(freeze_micros);
                    status.error =
                        sync_error.map(|cause| format!("{cause}. A restart decides the owner"));
                });
                self.stage = SourceStage::Cleaning;
            }
            _ => {
                assert!(
                    self.coordinated.is_some(),
                    "a local target answers only what it was asked"
                );
                self.abort(shard, AbortCause::Failure(UNEXPECTED_MESSAGE.into()));
            }
        }
    }

    /// Handles the result of the job that was running.
    pub fn complete(&mut self, shard: &mut Shard, result: MigrationJobResult) {
        self.is_job_running = false;
        match (result, &self.stage) {
            (MigrationJobResult::Read(Ok((reader, ops))), SourceStage::Reading(_)) => {
                self.queue_ops(&ops);
                self.stage = SourceStage::Reading(Some(reader));
            }
            (MigrationJobResult::Read(Err(cause)), _) => self.abort(shard, cause),
            (MigrationJobResult::Read(Ok(_)) | MigrationJobResult::WroteSlots, _) => {}
        }
    }

    fn start_job(&mut self, job: MigrationJob, effects: &mut MigrationEffects) {
        self.is_job_running = true;
        effects.jobs.push(job);
    }

    /// Splits the ops into messages, and adds those to the backlog.
    fn queue_ops(&mut self, ops: &OpBuffer) {
        self.round_bytes += ops.len();
        let messages = ops.runs(MESSAGE_BYTES).map(|run| ToTarget::Ops(run.into()));
        self.backlog.extend(messages);
    }

    fn start_round(&mut self, shard: &Shard) {
        self.rounds += 1;
        self.round_bytes = 0;
        update_status(shard, |status| status.rounds += 1);
    }
}

/// Puts the migration's final state into the status and the server's log.
fn report_end(shard: &Shard, state: MigrationState) {
    let now_ms = shard.context.elapsed_ms();
    update_status(shard, |status| {
        status.state = state;
        status.ended_ms = Some(now_ms);
        let slots = status.slots;
        match &status.error {
            None => tracing::info!("migrated slots {slots}, with {} keys", status.keys),
            Some(error) => tracing::error!("the migration of slots {slots} failed: {error}"),
        }
    });
}
