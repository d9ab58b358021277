//! In a cluster the groups share the slots. This module has what the coordinators agree on about
//! the cluster. These types are stored as JSON, so the names that serde uses must not change.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::cluster::{ClusterMap, MigrationRoute};
use crate::routing::SlotRange;

/// The cluster's state is its map, its latest migration and its rebalance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterState {
    /// How many decisions have changed this state.
    pub revision: u64,
    pub map: ClusterMap,
    #[serde(rename = "latest")]
    pub latest_migration: Option<AgreedMigration>,
    pub rebalance: Rebalance,
}

/// This is a migration as the coordinators have agreed on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgreedMigration {
    pub id: u64,
    pub route: MigrationRoute,
    /// The epochs of the source's group and of the target's group, when the migration began.
    pub epochs: [u64; 2],
    /// The version of the first map that shows the migration's present stage.
    #[serde(rename = "version")]
    pub map_version: u64,
    pub stage: AgreedStage,
}

/// The stage says what the coordinators have decided about a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgreedStage {
    Copying,
    /// The target owns the slots, but not every server has the map that says so.
    Committed,
    Done,
    /// The migration was cancelled for this reason.
    Cancelled(String),
}

/// A rebalance is a series of migrations that evens out the groups' numbers of slots.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Rebalance {
    #[default]
    None,
    /// The rebalance is running, and these migrations have not begun yet.
    Running(VecDeque<PlannedMigration>),
    Done,
    /// The rebalance has stopped early for this reason.
    Stopped(String),
}

/// A planned migration is one step of a rebalance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedMigration {
    pub slots: SlotRange,
    #[serde(rename = "from")]
    pub source_group: String,
    #[serde(rename = "to")]
    pub target_group: String,
    #[serde(rename = "shard")]
    pub target_shard: usize,
}

impl ClusterState {
    pub fn running_migration(&self) -> Option<&AgreedMigration> {
        let latest = self.latest_migration.as_ref()?;
        matches!(latest.stage, AgreedStage::Copying | AgreedStage::Committed).then_some(latest)
    }

    /// Fails if a migration or a rebalance is running.
    pub fn check_idle(&self) -> Result<(), String> {
        match (self.running_migration(), &self.rebalance) {
            (_, Rebalance::Running(_)) => Err("a rebalance is running".into()),
            (Some(AgreedMigration { id, route, .. }), _) => Err(format!(
                "migration {id}, of slots {}, is running",
                route.slots
            )),
            (None, _) => Ok(()),
        }
    }

    /// Begins a migration and returns its id. The caller has checked that no migration is running.
    pub fn begin_migration(&mut self, epochs: [u64; 2], route: MigrationRoute) -> u64 {
        let map = &mut self.map;
        map.version += 1;
        map.last_migration_id += 1;
        map.running = Some(route.clone());
        self.latest_migration = Some(AgreedMigration {
            id: map.last_migration_id,
            route,
            epochs,
            map_version: map.version,
            stage: AgreedStage::Copying,
        });
        map.last_migration_id
    }

    /// Gives the slots of the migration that is copying, if any, to its target. `time` is the
    /// present time, as operators are to read it.
    pub fn commit_migration(&mut self, time: &str) {
        let Some(route) = self.decide_migration(AgreedStage::Committed) else {
            return;
        };
        let MigrationRoute {
            slots,
            source,
            target,
        } = route;
        self.map.assign(slots, &target);
        let (history, id) = (&mut self.map.history, self.map.last_migration_id);
        history.record_departure(&source.group, source.shard, id, slots);
        history.record_arrival(&target.group, target.shard, id, slots, time);
    }

    /// Cancels the migration that is copying, if any, and stops a running rebalance.
    pub fn cancel(&mut self, reason: String) {
        self.decide_migration(AgreedStage::Cancelled(reason.clone()));
        if let Rebalance::Running(_) = self.rebalance {
            self.rebalance = Rebalance::Stopped(reason);
        }
    }

    /// Moves the migration that is copying to `stage`, and returns its route. A migration in any
    /// other stage is left alone, so none is ever both committed and cancelled.
    fn decide_migration(&mut self, stage: AgreedStage) -> Option<MigrationRoute> {
        let route = self.map.running.take()?;
        self.map.version += 1;
        let latest = self
            .latest_migration
            .as_mut()
            .expect("the running migration is the latest");
        latest.stage = stage;
        latest.map_version = self.map.version;
        Some(route)
    }
}
