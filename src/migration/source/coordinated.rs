//! The source of a coordinated migration keeps more state than that of a local migration: its
//! route, its link, and the timers that keep a slow peer from blocking clients.

use crate::cluster::MigrationRoute;
use crate::config::Endpoint;
use crate::migration::effects::DialRequest;
use crate::migration::message::LinkId;
use crate::migration::steps::export::freeze_slots;
use crate::migration::steps::ownership::{running_route, thaw};
use crate::migration::steps::status::update_status;
use crate::record::ClusterMigration;
use crate::shard::{IssuedTokens, Shard, WriteError};

/// If the migration cannot commit this long after the freeze, the source serves the slots again.
/// Writers wait for a full change capture no longer than this either.
const FREEZE_MS_MAX: u64 = 2000;
/// The source waits this long for the replicas at both ends to have the copy so far.
const SYNC_MS_MAX: u64 = 60_000;

/// This is the part of the source's state that only a coordinated migration has.
pub struct CoordinatedSource {
    /// The migration as the log names it.
    migration: ClusterMigration,
    route: MigrationRoute,
    attempt: u64,
    /// A position in the target's log, from which consumers of changes go on. Between there and the
    /// commit, only imports touch the slots on the target.
    pub target_cursor: String,
    frozen_since: Option<FreezeStart>,
    /// Since when the source has been in the stage `Syncing`.
    syncing_since_ms: Option<u64>,
    /// Since when writers have waited for room in the change capture.
    writers_blocked_since_ms: Option<u64>,
}

#[derive(Clone, Copy)]
struct FreezeStart {
    /// On the wall clock, which is precise enough for the status.
    wall_micros: u64,
    /// On the monotonic clock, for the timeout.
    elapsed_ms: u64,
}

impl CoordinatedSource {
    pub fn new(id: u64, route: MigrationRoute) -> Self {
        let slots = route.slots;
        Self {
            migration: ClusterMigration { id, slots },
            route,
            attempt: 0,
            target_cursor: String::new(),
            frozen_since: None,
            syncing_since_ms: None,
            writers_blocked_since_ms: None,
        }
    }

    /// Returns the link of the present attempt.
    pub fn link(&self) -> LinkId {
        LinkId::Dialled {
            migration_id: self.migration.id,
            attempt: self.attempt,
        }
    }

    pub fn dial_request(&self, shard: &Shard) -> DialRequest {
        DialRequest {
            link: self.link(),
            target: self.target_address(shard),
            migration_id: self.migration.id,
        }
    }

    fn target_address(&self, shard: &Shard) -> Endpoint {
        let map = shard.routes.map().expect("a map has started the migration");
        map.address_of(&self.route.target)
    }

    /// Returns how many replicas must have the source's records.
    pub fn required_replicas(&self) -> usize {
        self.route.source.replicas
    }

    /// Returns whether the map shows the migration as undecided, and this server is still a
    /// primary.
    pub fn is_running(&self, shard: &Shard) -> bool {
        running_route(shard, self.migration.id, |route| &route.source).is_ok()
    }

    /// Updates the timers. Returns an error's text if the source has waited too long for a target
    /// or a replica that answers but makes no progress.
    pub fn check_timeouts(&mut self, shard: &Shard, is_syncing: bool) -> Option<&'static str> {
        let now_ms = shard.context.elapsed_ms();
        let capture = shard.observers.capture.as_ref();
        let blocks_writers = capture.is_some_and(|capture| capture.is_full());
        let syncing_ms = update_timer(&mut self.syncing_since_ms, is_syncing, now_ms);
        let blocked_ms = update_timer(&mut self.writers_blocked_since_ms, blocks_writers, now_ms);
        let frozen_ms = self
            .frozen_since
            .map_or(0, |start| now_ms - start.elapsed_ms);
        if frozen_ms > FREEZE_MS_MAX {
            Some("the target or the replicas have not confirmed the cutover in time")
        } else if syncing_ms > SYNC_MS_MAX || blocked_ms > FREEZE_MS_MAX {
            Some("the target or a replica does not keep up with the copy")
        } else {
            None
        }
    }

    /// Logs that the slots are frozen. Returns the sequence number of that record, and the fencing
    /// tokens that the target must stay above.
    pub fn freeze(&mut self, shard: &mut Shard) -> Result<(u64, IssuedTokens), WriteError> {
        let Endpoint { host, port } = self.target_address(shard);
        let resume_at = if self.route.source.group == self.route.target.group {
            self.target_cursor.clone()
        } else {
            format!("{host}:{port}/{}", self.target_cursor)
        };
        let start = FreezeStart {
            wall_micros: shard.context.clock().now_micros(),
            elapsed_ms: shard.context.elapsed_ms(),
        };
        let frozen = freeze_slots(shard, self.migration, &resume_at)?;
        self.frozen_since = Some(start);
        Ok(frozen)
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen_since.is_some()
    }

    /// Stops timing the freeze, if there is one, and puts its duration into the status.
    pub fn report_freeze(&mut self, shard: &Shard) {
        if let Some(start) = self.frozen_since.take() {
            let now_micros = shard.context.clock().now_micros();
            let micros = now_micros.saturating_sub(start.wall_micros);
            update_status(shard, |status| status.freeze_micros = Some(micros));
        }
    }

    /// Thaws the slots and gives up the link. The target treats the end of the link as `Abandon`.
    pub fn end_attempt(&mut self, shard: &mut Shard) {
        self.attempt += 1;
        thaw(shard, self.migration);
        self.report_freeze(shard);
        update_status(shard, |status| status.is_ready = false);
    }
}

/// Starts the timer when `is_active` becomes true, and clears it when that becomes false. Returns
/// how long the timer has run.
fn update_timer(since_ms: &mut Option<u64>, is_active: bool, now_ms: u64) -> u64 {
    if is_active {
        now_ms - *since_ms.get_or_insert(now_ms)
    } else {
        *since_ms = None;
        0
    }
}
