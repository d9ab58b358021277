//! What differs at the source when coordinators commit the move.

use super::{Departure, Stage};
use crate::cluster::{MigrationRoute, MigrationState};
use crate::commands::{CommandError, running_route};
use crate::config::Endpoint;
use crate::migration::{AbortCause, LinkId, Peer};
use crate::record::ClusterMigration;
use crate::shard::{NoRoom, Shard};
use crate::store::KeyCounts;

/// If the move cannot commit by then, the slots are served again.
const FREEZE_MS_MAX: u64 = 2000;
/// How long the source waits for the replicas at both ends to have the copy so far.
const SETTLING_MS_MAX: u64 = 60_000;

pub struct Crossing {
    transfer: ClusterMigration,
    route: MigrationRoute,
    attempt: u64,
    /// In the target's log. Up to the commit, only imports touch the slots there.
    pub cursor: String,
    /// The time in microseconds, and the elapsed time.
    frozen_at: Option<(u64, u64)>,
    settling_since_ms: Option<u64>,
    /// Since when writers have waited for the tap.
    held_since_ms: Option<u64>,
}

impl Crossing {
    pub fn new(id: u64, route: MigrationRoute) -> Self {
        let slots = route.slots;
        Self {
            transfer: ClusterMigration { id, slots },
            route,
            attempt: 0,
            cursor: String::new(),
            frozen_at: None,
            settling_since_ms: None,
            held_since_ms: None,
        }
    }

    pub fn link(&self) -> LinkId {
        let (move_id, attempt) = (self.transfer.id, self.attempt);
        LinkId::Dialled { move_id, attempt }
    }

    pub fn dial(&self, shard: &Shard) -> (LinkId, Endpoint, u64) {
        (self.link(), self.target(shard), self.transfer.id)
    }

    fn target(&self, shard: &Shard) -> Endpoint {
        let map = shard.map().expect("the move is running");
        map.address_of(&self.route.target)
    }

    /// Whether it has waited too long for a target or a replica that answers, but does not get on.
    fn is_stuck(&mut self, is_settling: bool, shard: &mut Shard) -> bool {
        let now_ms = shard.host().elapsed_ms();
        let has_lasted = |since_ms: &mut Option<u64>, is_so: bool, ms_max: u64| {
            *since_ms = is_so.then(|| since_ms.unwrap_or(now_ms));
            since_ms.is_some_and(|since_ms| now_ms - since_ms > ms_max)
        };
        let holds_writers = shard.tap().is_some_and(|tap| tap.is_full());
        has_lasted(&mut self.settling_since_ms, is_settling, SETTLING_MS_MAX)
            | has_lasted(&mut self.held_since_ms, holds_writers, FREEZE_MS_MAX)
    }

    fn report_freeze(&mut self, shard: &mut Shard) {
        if let Some((since_micros, _)) = self.frozen_at.take() {
            let micros = shard.host().now_micros().saturating_sub(since_micros);
            (shard.commons()).report(|status| status.freeze_micros = Some(micros));
        }
    }
}

impl Departure {
    /// How many must have the source's records.
    pub(super) fn replicas(&self) -> usize {
        (self.crossing.as_ref()).map_or(0, |it| it.route.source.replicas)
    }

    /// Ends the move once the map has decided it, or this server has no more say in it.
    pub(super) fn watch_crossing(&mut self, shard: &mut Shard) {
        let Some(crossing) = &mut self.crossing else {
            return;
        };
        let (id, now_ms) = (crossing.transfer.id, shard.host().elapsed_ms());
        let is_late =
            (crossing.frozen_at).is_some_and(|(_, since_ms)| now_ms - since_ms > FREEZE_MS_MAX);
        let is_stuck = crossing.is_stuck(matches!(self.stage, Stage::Settling { .. }), shard);
        let is_running = running_route(shard.host(), id, |route| &route.source).is_ok();
        let cause = match is_running {
            _ if matches!(self.stage, Stage::Ending(_)) => return,
            true if is_late => {
                "the target or the replicas have not confirmed the hand-over in time"
            }
            true if is_stuck => "the target or a replica does not keep up with the copy",
            true => return,
            false if !shard.standing().role.takes_writes() => "the source is no longer a primary",
            false if shard.own_part_of(self.slots).is_empty() => {
                crossing.report_freeze(shard);
                shard.end_departure();
                self.stage = Stage::Ending(MigrationState::Done);
                return;
            }
            false => "the coordinators have cancelled it",
        };
        if !is_running && let Stage::Ready = self.stage {
            // Nothing is left to thaw, or nothing may be logged.
            self.stage = Stage::Sealing;
        }
        self.interrupt(shard, AbortCause::Failure(cause.into()));
    }

    /// `None` while the log has no room.
    pub(super) fn freeze(&mut self, shard: &mut Shard) -> Result<Option<Stage>, CommandError> {
        let crossing = self.crossing.as_mut().expect("the caller checked");
        let Endpoint { host, port } = crossing.target(shard);
        let resume_at = match crossing.route.source.group == crossing.route.target.group {
            true => crossing.cursor.clone(),
            false => format!("{host}:{port}/{}", crossing.cursor),
        };
        let now = (shard.host().now_micros(), shard.host().elapsed_ms());
        let (sequence, tokens) = match shard.freeze(crossing.transfer, &resume_at) {
            Ok(frozen) => frozen,
            Err(NoRoom::Yet) => return Ok(None),
            Err(NoRoom::Refused(error)) => return Err(error),
        };
        crossing.frozen_at = Some(now);
        self.send(&shard.drain_tap());
        Ok(Some(Stage::Frozen { sequence, tokens }))
    }

    pub(super) fn become_ready(&mut self, shard: &mut Shard, keys: KeyCounts) {
        (self.stage, self.leaving) = (Stage::Ready, keys);
        shard.end_departure();
        shard.commons().report(|status| status.is_ready = true);
    }

    /// Closes the link, which the target takes for `Abandon`. Gives what the interruption means.
    pub(super) fn end_attempt(&mut self, shard: &mut Shard, cause: AbortCause) -> AbortCause {
        let Some(crossing) = &mut self.crossing else {
            return cause;
        };
        crossing.attempt += 1;
        self.to = Peer::Link(crossing.link());
        shard.thaw(crossing.transfer);
        let was_frozen = crossing.frozen_at.is_some();
        crossing.report_freeze(shard);
        shard.commons().report(|status| status.is_ready = false);
        match cause {
            // A move freezes only once, so that its id tells one record.
            AbortCause::Flush if was_frozen => {
                AbortCause::Failure("the target was flushed during the hand-over".into())
            }
            cause => cause,
        }
    }
}
