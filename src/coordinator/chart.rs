//! The leader makes the cluster's first map, and keeps the addresses in it true.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Coordinator;
use super::cluster::Cluster;
use crate::cluster::{ClusterMap, ClusterMembership, MapGroup, MemberReport};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;
use crate::routing::SlotRange;

const TICK: Duration = Duration::from_millis(20);
const OTHER_SHARDS: &str = "has servers with another number of shards than is listed for it";

pub async fn keep_charting(coordinator: Arc<Coordinator>) {
    let mut last_obstacle = None;
    loop {
        sleep(TICK).await;
        let obstacle = match coordinator.cluster() {
            _ if !coordinator.is_leader() => continue,
            Some(cluster) => coordinator.update_map(&cluster).await,
            None => coordinator.found_cluster().await,
        };
        let obstacle = obstacle.err();
        if let Some(obstacle) = obstacle.as_ref().filter(|_| obstacle != last_obstacle) {
            tracing::warn!("cannot make the cluster's map yet: {obstacle}");
        }
        last_obstacle = obstacle;
    }
}

impl Coordinator {
    /// It hears from every member first. One of them may have a map from coordinators whose
    /// directories are gone, and then only the newest says where the keys are.
    async fn found_cluster(&self) -> Result<(), String> {
        let Some(mut map) = self.settings.first_map()? else {
            return Ok(());
        };
        let mut members = Vec::<(Endpoint, ClusterMembership)>::new();
        for MapGroup { name, shards, .. } in &map.groups {
            let group = self.group(name).unwrap_or_default();
            let reports = self.reports(name, &group);
            if group.reign.is_none() || reports.len() < group.members.len() {
                return Ok(());
            }
            if !all_have_shards(&reports, shards.len()) {
                return Err(format!("the group {name} {OTHER_SHARDS}"));
            }
            let placed = |(address, it): (_, MemberReport)| Some((address, it.membership?));
            members.extend(reports.into_iter().filter_map(placed));
        }
        let agreed = members.iter().filter(|(_, it)| it.identity.is_some());
        if let Some((address, _)) = agreed.max_by_key(|(_, it)| it.version) {
            map = self.fetch_map(address).await?;
            let is_listed = |it: &MapGroup| self.settings.group(&it.name).is_some();
            (map.groups).retain(|it| is_listed(it) || it.slot_count() > 0);
            if let Some(MapGroup { name, .. }) = map.groups.iter().find(|it| !is_listed(it)) {
                return Err(format!("the map of {address} has a group {name}. List it"));
            }
            for (address, member) in &members {
                self.report_missed_moves(address, member, &map).await?;
            }
        } else {
            for (address, ClusterMembership { group, .. }) in
                members.iter().filter(|it| it.1.version > 0)
            {
                if slots_of(&self.fetch_map(address).await?, group) != slots_of(&map, group) {
                    return Err(format!(
                        "{address} and this coordinator's file give the group {group} different slots"
                    ));
                }
            }
            map.identity = Some(getrandom::u64().map_err(|error| error.to_string())?);
        }
        for (_, member) in members {
            map.version = map.version.max(member.version);
            map.last_migration_id = map.last_migration_id.max(member.last_migration_id);
        }
        // No member has heard that a running move was committed, so it can be cancelled.
        (map.version, map.running, map.holder) = (map.version + 1, None, None);
        self.chart(&mut map);
        tracing::info!("the cluster begins with version {} of its map", map.version);
        let cluster = Cluster {
            map,
            ..Cluster::default()
        };
        self.decide_on_cluster(cluster).await
    }

    /// Each end logs a move before that commits. So a primary whose slots have changed since its own
    /// map, with no later move in its log, has been restored from too old a backup.
    async fn report_missed_moves(
        &self,
        address: &Endpoint,
        member: &ClusterMembership,
        newest: &ClusterMap,
    ) -> Result<(), String> {
        let name = &member.group;
        let group = self.group(name).unwrap_or_default();
        if member.identity.is_none() || group.primary() != Some(address) {
            return Ok(());
        }
        let own = self.fetch_map(address).await?;
        let last_decided = own
            .last_migration_id
            .saturating_sub(own.running.is_some().into());
        if member.last_migration_id <= last_decided
            && slots_of(&own, name) != slots_of(newest, name)
        {
            tracing::error!(
                "the data of the group {name} is from before a move of its slots, so keys are \
                 missing. Restore a later backup of it, or one set for all groups"
            );
        }
        Ok(())
    }

    async fn fetch_map(&self, address: &Endpoint) -> Result<ClusterMap, String> {
        let mut member = ReconnectingClient::new(address.clone(), self.settings.to_members());
        let fetch = async {
            let json = member.call(&["RUVIO", "MAP"], self.down_after()).await?;
            std::io::Result::<ClusterMap>::Ok(serde_json::from_slice(&json)?)
        };
        let map = fetch.await.map_err(|error| format!("{address}: {error}"))?;
        map.check().map(|()| map)
    }

    async fn update_map(&self, old: &Cluster) -> Result<(), String> {
        let mut cluster = old.clone();
        self.chart(&mut cluster.map);
        if cluster == *old {
            return Ok(());
        }
        cluster.map.version += 1;
        cluster.map.check()?;
        self.decide_on_cluster(cluster).await
    }

    /// Brings all but the slots up to date. A group that is new to the map has none.
    fn chart(&self, map: &mut ClusterMap) {
        let (groups, running) = (self.groups.borrow().clone(), map.running.clone());
        let is_moved_to =
            |name: &String| running.as_ref().is_some_and(|it| it.target.group == *name);
        let is_forgotten = |name: &String| groups.get(name).is_some_and(|it| it.members.is_empty());
        (map.groups)
            .retain(|it| it.slot_count() > 0 || is_moved_to(&it.name) || !is_forgotten(&it.name));
        for (name, group) in groups.iter().filter(|(_, it)| !it.is_failing_over) {
            let Some(primary) = group.primary() else {
                continue;
            };
            let reports = self.reports(name, group);
            let shards = self.settings.group(name).and_then(|it| it.shards);
            if let (None, Some(shards)) = (map.group(name), shards)
                && !reports.is_empty()
            {
                if all_have_shards(&reports, shards) {
                    let joined = MapGroup::new(name, primary.clone(), shards, &[]);
                    map.groups.push(joined.expect("the settings were checked"));
                } else {
                    self.complain(name, group, OTHER_SHARDS);
                }
            }
            // A server takes no map whose version is below that of its file.
            let memberships = reports.iter().flat_map(|(_, it)| &it.membership);
            let of_files = memberships.filter(|it| it.identity.is_none());
            map.version = of_files.fold(map.version, |version, it| version.max(it.version));
            let serves = |(address, it): &(Endpoint, MemberReport)| {
                address != primary && it.role.is_replica() && !it.is_loading
            };
            if let Some(listed) = map.groups.iter_mut().find(|it| it.name == *name) {
                listed.address = primary.clone();
                listed.replicas = reports.into_iter().filter(serves).map(|it| it.0).collect();
            }
        }
    }
}

/// The map keeps a group's number of shards for good, so a wrong one must never get into it.
fn all_have_shards(reports: &[(Endpoint, MemberReport)], shards: usize) -> bool {
    reports.iter().all(|(_, it)| it.synced.len() == shards)
}

fn slots_of<'m>(map: &'m ClusterMap, group: &str) -> Option<&'m [Vec<SlotRange>]> {
    Some(&map.group(group)?.shards)
}
