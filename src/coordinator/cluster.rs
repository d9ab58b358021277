//! What the coordinators agree on where the groups share the slots.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::cluster::{ClusterMap, MigrationRoute};
use crate::routing::SlotRange;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// Counts the decisions on it.
    pub revision: u64,
    pub map: ClusterMap,
    pub latest: Option<Move>,
    pub rebalance: Rebalance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub id: u64,
    pub route: MigrationRoute,
    /// Those of the source's group and the target's, when it began.
    pub epochs: [u64; 2],
    /// The first of the maps that show its present stage.
    pub version: u64,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Copying,
    /// Not every server has heard of it.
    Committed,
    Done,
    Cancelled(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Rebalance {
    #[default]
    None,
    /// With the moves that have not begun.
    Running(VecDeque<Step>),
    Done,
    Stopped(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub slots: SlotRange,
    pub from: String,
    pub to: String,
    pub shard: usize,
}

impl Cluster {
    pub fn running(&self) -> Option<&Move> {
        let is_running = |it: &&Move| matches!(it.stage, Stage::Copying | Stage::Committed);
        self.latest.as_ref().filter(is_running)
    }

    pub fn check_idle(&self) -> Result<(), String> {
        match (self.running(), &self.rebalance) {
            (_, Rebalance::Running(_)) => Err("a rebalance is running".into()),
            (Some(Move { id, route, .. }), _) => {
                Err(format!("move {id}, of slots {}, is running", route.slots))
            }
            (None, _) => Ok(()),
        }
    }

    /// Gives its id. No other may be running.
    pub fn begin(&mut self, epochs: [u64; 2], route: MigrationRoute) -> u64 {
        let map = &mut self.map;
        (map.version, map.last_migration_id) = (map.version + 1, map.last_migration_id + 1);
        map.running = Some(route.clone());
        self.latest = Some(Move {
            id: map.last_migration_id,
            route,
            epochs,
            version: map.version,
            stage: Stage::Copying,
        });
        map.last_migration_id
    }

    /// Only a move that is copying can be committed or cancelled, so it is never both.
    pub fn commit(&mut self) {
        if let Some(route) = self.decide(Stage::Committed) {
            self.map.assign(route.slots, &route.target);
        }
    }

    /// It stops a rebalance too.
    pub fn cancel(&mut self, reason: String) {
        self.decide(Stage::Cancelled(reason.clone()));
        if let Rebalance::Running(_) = self.rebalance {
            self.rebalance = Rebalance::Stopped(reason);
        }
    }

    fn decide(&mut self, stage: Stage) -> Option<MigrationRoute> {
        let route = self.map.running.take()?;
        self.map.version += 1;
        let latest = self.latest.as_mut().expect("it has begun");
        (latest.stage, latest.version) = (stage, self.map.version);
        Some(route)
    }
}
