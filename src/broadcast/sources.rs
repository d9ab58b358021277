//! A server's role and its cluster map say which servers it dials for messages.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::wire::Caller;
use crate::cluster::{ClusterMap, Role};
use crate::config::{Config, Endpoint};
use crate::shard::Shard;

/// A source is a server to dial, with what this server is to it.
pub type Source = (Endpoint, Caller);

/// `Sources` is a copy of the state of shard 0 from which the links to open follow.
#[derive(Clone)]
pub struct Sources {
    role: Role,
    /// A change of this hints that a primary which could not be reached is back.
    is_link_up: bool,
    map: Option<Arc<ClusterMap>>,
    pub config: Arc<Config>,
}

impl Sources {
    pub fn of(shard: &Shard) -> Self {
        let state = shard.role.state();
        Self {
            role: state.role.clone(),
            is_link_up: state.is_link_up,
            map: shard.routes.map().cloned(),
            config: Arc::new(shard.config().clone()),
        }
    }

    /// Returns whether the shard's role, its map and its login are still those in this copy.
    pub fn is_current(&self, shard: &Shard) -> bool {
        let (state, config) = (shard.role.state(), shard.config());
        self.role == state.role
            && self.is_link_up == state.is_link_up
            && self.map.as_ref().map(Arc::as_ptr) == shard.routes.map().map(Arc::as_ptr)
            && self.config.replication_user == config.replication_user
            && self.config.replication_password == config.replication_password
            && self.config.requirepass == config.requirepass
    }

    /// Returns the servers to dial. A replica gets the other groups' messages from its primary.
    pub fn wanted(&self) -> BTreeSet<Source> {
        if let Role::Replica(Some(primary)) = &self.role {
            return [(primary.clone(), Caller::Replica)].into();
        }
        let groups = self.map.iter().flat_map(|map| &map.groups);
        groups
            .filter(|group| Some(&group.name) != self.config.cluster_group.as_ref())
            .map(|group| (group.address.clone(), Caller::OtherGroup))
            .collect()
    }
}
