//! The map builder is the leader's task that makes the cluster's first map, and then keeps the
//! groups and addresses in the map up to date. Only migrations change who has a slot.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::cluster_state::ClusterState;
use super::control::GroupView;
use super::state::Coordinator;
use crate::cluster::{ClusterMap, ClusterMembership, MapGroup};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;
use crate::routing::SlotRange;

const TICK: Duration = Duration::from_millis(20);
const WRONG_SHARD_COUNT: &str = "its servers have another number of shards than is listed for it";

/// Runs for ever, and acts whenever this coordinator is the leader.
pub async fn maintain_map(coordinator: Arc<Coordinator>) {
    let mut last_error = None;
    loop {
        sleep(TICK).await;
        if !coordinator.is_leader() {
            continue;
        }
        let outcome = match coordinator.cluster() {
            Some(cluster) => coordinator.update_map(&cluster).await,
            None => coordinator.create_first_map().await,
        };
        if let Err(error) = &outcome
            && last_error.as_ref() != Some(error)
        {
            tracing::warn!("cannot make the cluster's map yet: {error}");
        }
        last_error = outcome.err();
    }
}

impl Coordinator {
    /// Makes the first map, once every member has answered. A member may have a map from earlier
    /// coordinators whose directories are gone, and then only the newest such map says where the
    /// keys are. Otherwise the settings decide.
    async fn create_first_map(&self) -> Result<(), String> {
        let Some(mut map) = self.settings.first_map()? else {
            return Ok(());
        };
        let mut members = Vec::new();
        let view = self.cluster_view();
        for MapGroup { name, .. } in &map.groups {
            let Some(seen @ GroupView { group, reports, .. }) = view.0.get(name) else {
                return Ok(());
            };
            // Only a primary checks that the first map leaves none of its keys out of reach.
            let has_primary = reports
                .iter()
                .any(|(_, report)| report.primary.is_some() && group.is_aligned(report));
            if !has_primary || reports.len() < group.members.len() {
                return Ok(());
            }
            if seen.has_wrong_shard_count() {
                return Err(format!("the group {name}: {WRONG_SHARD_COUNT}"));
            }
            for (address, report) in reports {
                let membership = report.membership.clone();
                members.extend(membership.map(|membership| (address.clone(), membership)));
            }
        }
        let with_agreed_map = members
            .iter()
            .filter(|(_, member)| member.identity.is_some());
        if let Some((address, _)) = with_agreed_map.max_by_key(|(_, member)| member.version) {
            map = self.adopt_map(address).await?;
        } else {
            self.check_topology_files(&map, &members).await?;
            map.identity = Some(getrandom::u64().map_err(|error| error.to_string())?);
        }
        for (_, member) in members {
            map.version = map.version.max(member.version);
            map.last_migration_id = map.last_migration_id.max(member.last_migration_id);
        }
        map.version += 1;
        // No member has heard that a running migration was committed, so it can be cancelled.
        map.running = None;
        map.holder = None;
        self.cluster_view().refresh_groups(&mut map);
        let version = map.version;
        let cluster = ClusterState {
            map,
            ..ClusterState::default()
        };
        self.propose_cluster(cluster).await?;
        tracing::info!("the cluster begins with version {version} of its map");
        Ok(())
    }

    /// Returns the map that earlier coordinators gave to the member at `address`, without the
    /// groups that have no slots and that the settings do not list.
    async fn adopt_map(&self, address: &Endpoint) -> Result<ClusterMap, String> {
        let mut map = self.fetch_map(address).await?;
        let is_listed = |group: &MapGroup| self.settings.group(&group.name).is_some();
        map.groups
            .retain(|group| is_listed(group) || group.slot_count() > 0);
        if let Some(MapGroup { name, .. }) = map.groups.iter().find(|group| !is_listed(group)) {
            return Err(format!("the map of {address} has a group {name}. List it"));
        }
        Ok(map)
    }

    /// Checks that each member's topology file gives the member's group the same slots as `map`.
    async fn check_topology_files(
        &self,
        map: &ClusterMap,
        members: &[(Endpoint, ClusterMembership)],
    ) -> Result<(), String> {
        for (address, member) in members.iter().filter(|(_, member)| member.version > 0) {
            let group = &member.group;
            if slots_of(&self.fetch_map(address).await?, group) != slots_of(map, group) {
                return Err(format!(
                    "{address} and this coordinator's file give the group {group} different slots"
                ));
            }
        }
        Ok(())
    }

    async fn fetch_map(&self, address: &Endpoint) -> Result<ClusterMap, String> {
        let mut client =
            ReconnectingClient::new(address.clone(), self.settings.member_dial_options());
        let fetch = async {
            let json = client.call(&["RUVIO", "MAP"], self.down_after()).await?;
            std::io::Result::<ClusterMap>::Ok(serde_json::from_slice(&json)?)
        };
        let map = fetch.await.map_err(|error| format!("{address}: {error}"))?;
        map.check()?;
        Ok(map)
    }

    /// Proposes a new version of the map, if its groups or addresses are out of date.
    async fn update_map(&self, old: &ClusterState) -> Result<(), String> {
        let view = self.cluster_view();
        for (name, group) in &view.0 {
            if old.map.group(name).is_none() && group.has_wrong_shard_count() {
                self.with_controller(name, &group.group, |it| it.warn_once(WRONG_SHARD_COUNT));
            }
        }
        match view.update_map(old)? {
            Some(cluster) => Ok(self.propose_cluster(cluster).await?),
            None => Ok(()),
        }
    }
}

fn slots_of<'m>(map: &'m ClusterMap, group: &str) -> Option<&'m [Vec<SlotRange>]> {
    Some(&map.group(group)?.shards)
}
