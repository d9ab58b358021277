//! The shard that slots are moved from. It leads the move.

mod coordinated;

use std::collections::VecDeque;
use std::ops::ControlFlow;

use self::coordinated::Crossing;
use super::message::OUT_OF_TURN;
use super::reader::{Batch, Reader};
use super::{
    AbortCause, MigrationEffects, MigrationJob, MigrationJobResult, MigrationMessage, Peer,
    SlotsFile, ToSource, ToTarget,
};
use crate::cluster::{MigrationState, MigrationStatus};
use crate::commands::CommandError;
use crate::record::OpBuffer;
use crate::routing::SlotRange;
use crate::shard::{NoRoom, Parting, Shard, TokensGiven, Turn};
use crate::store::KeyCounts;

/// The target takes one letter between two turns, and this much takes it well under a millisecond.
const LETTER_BYTES: usize = 32 << 10;
const LETTERS_IN_FLIGHT: usize = 8;
/// With this many letters waiting, nothing more is read.
const BACKLOG_MAX: usize = 32;
/// After a round through the log with less than this, the tap takes over.
const SHORT_ROUND_BYTES: usize = 1 << 20;
/// The slots pause once no more than this is left to send.
const PAUSE_BYTES_MAX: usize = 8 << 10;
/// After this many rounds of one kind it goes on anyway, since writers may be as fast as the copy.
const LOG_ROUNDS_MAX: u64 = 8;
const TAP_ROUNDS_MAX: u64 = 64;

pub struct Departure {
    slots: SlotRange,
    pub to: Peer,
    /// `None` unless coordinators commit it.
    crossing: Option<Crossing>,
    /// The keys that the target has sealed.
    pub leaving: KeyCounts,
    stage: Stage,
    backlog: VecDeque<ToTarget>,
    in_flight: usize,
    has_job_out: bool,
    /// Of this kind, in this attempt.
    rounds: u64,
    round_bytes: usize,
}

enum Stage {
    Starting,
    AwaitingSnapshot(Box<Reader>),
    /// `None` while a job has the reader.
    Reading(Option<Box<Reader>>),
    Walking,
    Draining,
    /// Both logs are brought up to date, so that the syncs in the pause are short.
    Settling {
        sequence: u64,
        is_target_synced: bool,
    },
    /// For the sync of the last writes: a consumer must be able to read all that the target holds.
    Paused(Box<Parting>, Freeze),
    Committing(Freeze),
    /// Between groups, these three stand for the two before and the one after. This waits until
    /// the replicas have the record of the freeze.
    Frozen {
        sequence: u64,
        tokens: TokensGiven,
    },
    Sealing,
    /// Only a map ends it, since the coordinators may have committed the move.
    Ready,
    Cleaning,
    Abandoning {
        cause: AbortCause,
        is_confirmed: bool,
    },
    Ending(MigrationState),
}

struct Freeze {
    since_micros: u64,
    /// Keeps a flush from passing between the two shards.
    _turn: Turn,
}

/// The next stage, and whether it can be gone on with at once.
type Next = ControlFlow<Stage, Stage>;
use ControlFlow::{Break as WaitIn, Continue as GoTo};

impl Departure {
    pub fn new(order: &MigrationStatus) -> Self {
        let (
            MigrationStatus {
                slots,
                source_shard: from,
                target_shard: to,
                ..
            },
            transfer,
        ) = (order, order.coordinated.as_ref());
        let whose = transfer.map(|(_, route)| format!(" of {}", route.target.group));
        tracing::info!(
            "moving slots {slots} from shard {from} to shard {to}{}",
            whose.unwrap_or_default()
        );
        let crossing = transfer.map(|(id, route)| Crossing::new(*id, route.clone()));
        Self {
            slots: *slots,
            to: crossing
                .as_ref()
                .map_or(Peer::Shard(*to), |it| Peer::Link(it.link())),
            crossing,
            leaving: KeyCounts::default(),
            stage: Stage::Starting,
            backlog: VecDeque::new(),
            in_flight: 0,
            has_job_out: false,
            rounds: 0,
            round_bytes: 0,
        }
    }

    pub fn awaits_last_sync(&self) -> bool {
        matches!(self.stage, Stage::Paused(..) | Stage::Frozen { .. })
    }

    /// Breaks when the move is over.
    pub fn step(&mut self, shard: &mut Shard, effects: &mut MigrationEffects) -> ControlFlow<()> {
        self.watch_crossing(shard);
        if shard.tap().is_some_and(|tap| tap.has_met_a_flush) {
            self.interrupt(shard, AbortCause::Flush);
        }
        loop {
            let stage = std::mem::replace(&mut self.stage, Stage::Starting);
            match self.advance(stage, shard, effects) {
                Ok(GoTo(stage)) => self.stage = stage,
                Ok(WaitIn(stage)) => break self.stage = stage,
                Err(error) => self.interrupt(shard, AbortCause::on_shard(shard, &error)),
            }
        }
        while self.in_flight < LETTERS_IN_FLIGHT
            && let Some(letter) = self.backlog.pop_front()
        {
            self.in_flight += usize::from(matches!(letter, ToTarget::Ops(_)));
            effects.post(self.to, MigrationMessage::ToTarget(letter));
        }
        match self.stage {
            Stage::Ending(state) if !self.has_job_out => {
                self.end(shard, state);
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn advance(
        &mut self,
        stage: Stage,
        shard: &mut Shard,
        effects: &mut MigrationEffects,
    ) -> Result<Next, CommandError> {
        Ok(match stage {
            Stage::Starting => self.start(shard, effects)?,
            Stage::AwaitingSnapshot(reader) => match shard.host().has_snapshot(reader.goal)? {
                true => GoTo(Stage::Reading(Some(reader))),
                false => WaitIn(Stage::AwaitingSnapshot(reader)),
            },
            Stage::Reading(Some(reader)) if self.backlog.len() < BACKLOG_MAX => {
                self.read(reader, shard, effects)?
            }
            Stage::Walking if self.backlog.len() < BACKLOG_MAX => {
                if !shard.walk_into_tap() {
                    return Ok(GoTo(Stage::Draining));
                }
                self.send(&shard.drain_tap());
                effects.has_more = true;
                WaitIn(Stage::Walking)
            }
            Stage::Draining => {
                self.count_round(shard);
                self.send(&shard.drain_tap());
                self.backlog.push_back(ToTarget::Sync);
                GoTo(Stage::Settling {
                    sequence: shard.last_sequence(),
                    is_target_synced: false,
                })
            }
            Stage::Settling {
                sequence,
                is_target_synced,
            } => match shard.replicate(sequence, self.replicas())? && is_target_synced {
                true => self.pause(shard)?.map_or(WaitIn(stage), GoTo),
                false => WaitIn(stage),
            },
            Stage::Paused(parting, pause) if shard.sync(parting.sequence)? => {
                self.backlog.push_back(ToTarget::Commit(parting));
                WaitIn(Stage::Committing(pause))
            }
            Stage::Frozen { sequence, tokens } if shard.replicate(sequence, self.replicas())? => {
                let frozen_at = shard.place_of(sequence);
                self.backlog
                    .push_back(ToTarget::SealAfter(tokens, frozen_at));
                WaitIn(Stage::Sealing)
            }
            Stage::Cleaning => self.clean(shard, effects),
            Stage::Abandoning {
                cause,
                is_confirmed: true,
            } if !self.has_job_out => {
                self.in_flight = 0;
                GoTo(match cause {
                    AbortCause::Flush => Stage::Starting,
                    AbortCause::Failure(_) => Stage::Ending(MigrationState::Cancelled),
                })
            }
            stage => WaitIn(stage),
        })
    }

    fn start(
        &mut self,
        shard: &mut Shard,
        effects: &mut MigrationEffects,
    ) -> Result<Next, CommandError> {
        let room = shard.check_log();
        if matches!(room, Err(NoRoom::Yet)) || shard.keyspace().has_deferred_deletes() {
            return Ok(WaitIn(Stage::Starting));
        }
        // It goes even if the move fails here, so that every attempt ends in the same way.
        let (slots, from) = (self.slots, shard.index());
        match &self.crossing {
            Some(crossing) => effects.dial = Some(crossing.dial(shard)),
            None => effects.post(
                self.to,
                MigrationMessage::ToTarget(ToTarget::Begin { slots, from }),
            ),
        }
        if let Err(NoRoom::Refused(error)) = room {
            return Err(error);
        }
        self.rounds = 0;
        self.count_round(shard);
        let Some(dir) = shard.data_dir().cloned() else {
            shard.open_tap(slots);
            return Ok(GoTo(Stage::Walking));
        };
        let reader = Reader::new(dir, from, slots, shard.host().request_snapshot()?);
        Ok(GoTo(Stage::AwaitingSnapshot(Box::new(reader))))
    }

    fn read(
        &mut self,
        mut reader: Box<Reader>,
        shard: &mut Shard,
        effects: &mut MigrationEffects,
    ) -> Result<Next, CommandError> {
        if reader.is_at_goal() {
            if shard.tap().is_some() {
                self.rounds = 0;
                return Ok(GoTo(Stage::Draining));
            }
            let was_short = self.rounds > 1 && self.round_bytes < SHORT_ROUND_BYTES;
            if was_short || self.rounds >= LOG_ROUNDS_MAX {
                shard.open_tap(self.slots);
            }
            reader.goal = shard.last_sequence();
            self.count_round(shard);
            return Ok(GoTo(Stage::Reading(Some(reader))));
        }
        if !shard.sync(reader.goal)? {
            return Ok(WaitIn(Stage::Reading(Some(reader))));
        }
        self.start_job(MigrationJob::Read(reader), effects);
        Ok(WaitIn(Stage::Reading(None)))
    }

    /// `None` while a flush or the like has the turn. The tap is drained meanwhile, or that flush
    /// could wait for room in it.
    fn pause(&mut self, shard: &mut Shard) -> Result<Option<Stage>, CommandError> {
        let is_behind = shard.tap().is_some_and(|tap| tap.len() > PAUSE_BYTES_MAX);
        let is_ready = !is_behind || self.rounds >= TAP_ROUNDS_MAX;
        let Some(turn) = is_ready.then(|| shard.commons().take_turn()).flatten() else {
            return Ok(is_behind.then_some(Stage::Draining));
        };
        if self.crossing.is_some() {
            return self.freeze(shard);
        }
        let pause = Freeze {
            _turn: turn,
            since_micros: shard.host().now_micros(),
        };
        let parting = shard.pause(self.slots);
        self.send(&shard.drain_tap());
        Ok(Some(Stage::Paused(Box::new(parting), pause)))
    }

    fn clean(&mut self, shard: &mut Shard, effects: &mut MigrationEffects) -> Next {
        let sequence = shard.host().last_handover();
        // The move stands without this record: the next start would log it.
        let is_settled = matches!(shard.check_log(), Err(NoRoom::Refused(_)))
            || shard.sync(sequence).unwrap_or(true);
        if shard.keyspace().has_deferred_deletes() || !is_settled {
            return WaitIn(Stage::Cleaning);
        }
        if let Some(file) = SlotsFile::of(shard) {
            self.start_job(MigrationJob::WriteSlots(file), effects);
        }
        WaitIn(Stage::Ending(MigrationState::Done))
    }

    fn end(&self, shard: &mut Shard, state: MigrationState) {
        let now_ms = shard.host().elapsed_ms();
        shard.commons().report(|status| {
            (status.state, status.ended_ms) = (state, Some(now_ms));
            let (slots, keys) = (status.slots, status.keys);
            match &status.error {
                None => tracing::info!("moved slots {slots}, with {keys} keys"),
                Some(error) => tracing::error!("the move of slots {slots} failed: {error}"),
            }
        });
    }

    /// Never once the target may have acquired the slots.
    fn interrupt(&mut self, shard: &mut Shard, cause: AbortCause) {
        if let Stage::Abandoning { .. } | Stage::Ready | Stage::Ending(_) = self.stage {
            return;
        }
        shard.end_departure();
        let cause = self.end_attempt(shard, cause);
        if let AbortCause::Failure(error) = &cause {
            shard.commons().report(|status| {
                (status.state, status.error) = (MigrationState::Cancelling, Some(error.clone()));
            });
        }
        let is_confirmed = self.crossing.is_some();
        self.backlog = (!is_confirmed)
            .then_some(ToTarget::Abandon)
            .into_iter()
            .collect();
        self.in_flight = 0;
        self.stage = Stage::Abandoning {
            cause,
            is_confirmed,
        };
    }

    pub fn receive(&mut self, shard: &mut Shard, letter: ToSource) {
        match (letter, &mut self.stage) {
            (ToSource::Abandoned, Stage::Abandoning { is_confirmed, .. }) => *is_confirmed = true,
            (_, Stage::Abandoning { .. }) => {}
            (ToSource::TookOps(keys), _) if self.in_flight > 0 => {
                self.in_flight -= 1;
                shard.commons().report(|status| status.keys = keys);
            }
            (ToSource::Sealed(keys), Stage::Sealing) => self.become_ready(shard, keys),
            (
                ToSource::Synced(cursor),
                Stage::Settling {
                    is_target_synced, ..
                },
            ) => {
                *is_target_synced = true;
                if let Some((crossing, cursor)) = self.crossing.as_mut().zip(cursor) {
                    crossing.cursor = cursor;
                }
            }
            (ToSource::Interrupted(cause), _) => self.interrupt(shard, cause),
            (ToSource::Acquired(acquired, doubt), Stage::Committing(pause)) => {
                shard.drop_slots(acquired, doubt.is_none());
                let freeze_micros = shard.host().now_micros().saturating_sub(pause.since_micros);
                shard.commons().report(|status| {
                    (status.state, status.freeze_micros) =
                        (MigrationState::Cleaning, Some(freeze_micros));
                    status.error =
                        doubt.map(|cause| format!("{cause}. A restart decides the owner"));
                });
                self.stage = Stage::Cleaning;
            }
            _ => {
                assert!(self.crossing.is_some(), "it answers what was not asked");
                self.interrupt(shard, AbortCause::Failure(OUT_OF_TURN.into()));
            }
        }
    }

    pub fn complete(&mut self, shard: &mut Shard, done: MigrationJobResult) {
        self.has_job_out = false;
        match (done, &self.stage) {
            (MigrationJobResult::Read(Batch(Ok((reader, ops)))), Stage::Reading(_)) => {
                self.send(&ops);
                self.stage = Stage::Reading(Some(reader));
            }
            (MigrationJobResult::Read(Batch(Err(cause))), _) => self.interrupt(shard, cause),
            (MigrationJobResult::Read(_) | MigrationJobResult::WroteSlots, _) => {}
        }
    }

    fn start_job(&mut self, job: MigrationJob, effects: &mut MigrationEffects) {
        self.has_job_out = true;
        effects.jobs.push(job);
    }

    fn send(&mut self, ops: &OpBuffer) {
        self.round_bytes += ops.len();
        let letters = ops.runs(LETTER_BYTES).map(|run| ToTarget::Ops(run.into()));
        self.backlog.extend(letters);
    }

    fn count_round(&mut self, shard: &Shard) {
        (self.rounds, self.round_bytes) = (self.rounds + 1, 0);
        shard.commons().report(|status| status.rounds += 1);
    }
}
