//! The leader decides on a cluster's map and on its migrations from one view of all groups.

use std::collections::BTreeMap;

use crate::cluster::{
    ClusterMap, ClusterMembership, MapGroup, MemberReport, MigrationRoute, MigrationSide, Role,
};
use crate::config::Endpoint;
use crate::coordinator::cluster_state::ClusterState;
use crate::coordinator::group::Group;
use crate::routing::SlotRange;

/// This is what one coordinator knows of a group at one moment.
pub struct GroupView {
    pub group: Group,
    /// The address and the latest report of each member that answers.
    pub reports: Vec<(Endpoint, MemberReport)>,
    pub durability_replicas: usize,
    /// The number of shards that the settings list for the group.
    pub shards: Option<usize>,
}

impl GroupView {
    /// Returns whether a member has another number of shards than is listed. The map keeps a
    /// group's number of shards for good, so a wrong number must never get into it.
    pub fn has_wrong_shard_count(&self) -> bool {
        let mut counts = self.reports.iter().map(|(_, report)| report.synced.len());
        self.shards
            .is_some_and(|listed| counts.any(|count| count != listed))
    }
}

/// This is what one coordinator knows of all agreed groups, by their names.
pub struct ClusterView(pub BTreeMap<String, GroupView>);

impl ClusterView {
    /// Returns the state with the next version of the map, if its groups or addresses are out of date.
    pub fn update_map(&self, old: &ClusterState) -> Result<Option<ClusterState>, String> {
        let mut cluster = old.clone();
        self.refresh_groups(&mut cluster.map);
        if cluster == *old {
            return Ok(None);
        }
        cluster.map.version += 1;
        cluster.map.check()?;
        Ok(Some(cluster))
    }

    /// Brings everything in the map up to date but the slots. A group joins the map without slots.
    pub fn refresh_groups(&self, map: &mut ClusterMap) {
        let migration_target = map.running.as_ref().map(|route| &route.target.group);
        let is_forgotten = |name: &String| {
            let view = self.0.get(name);
            view.is_some_and(|view| view.group.is_removed())
        };
        map.groups.retain(|group| {
            group.slot_count() > 0
                || migration_target == Some(&group.name)
                || !is_forgotten(&group.name)
        });
        let is_listed = |name: &str| map.groups.iter().any(|group| group.name == name);
        map.history.retain_groups(is_listed);
        for (name, view) in &self.0 {
            let GroupView { group, reports, .. } = view;
            let Some(primary) = group.primary().filter(|_| !group.is_failing_over) else {
                continue;
            };
            if map.group(name).is_none()
                && let Some(shards) = view.shards
                && !reports.is_empty()
                && !view.has_wrong_shard_count()
            {
                let joined = MapGroup::new(name, primary.clone(), shards, &[]);
                map.groups.push(joined.expect("the settings were checked"));
            }
            // A server takes no map whose version is below the version of its topology file.
            for membership in reports.iter().flat_map(|(_, report)| &report.membership) {
                if membership.identity.is_none() {
                    map.version = map.version.max(membership.version);
                }
            }
            let has_all_slots = |(address, report): &(Endpoint, MemberReport)| {
                let has_map = |it: &ClusterMembership| it.agreed_version == map.version;
                address == primary
                    && group.is_aligned(report)
                    && report.membership.as_ref().is_some_and(has_map)
                    && report.missing_slots().is_empty()
            };
            if reports.iter().any(has_all_slots) {
                map.history.end_acceptance(name);
            }
            let serves_reads = |(address, report): &&(Endpoint, MemberReport)| {
                address != primary && report.role.is_replica() && !report.is_loading
            };
            if let Some(entry) = map.groups.iter_mut().find(|entry| entry.name == *name) {
                let replicas = reports.iter().filter(serves_reads);
                entry.address = primary.clone();
                entry.replicas = replicas.map(|(address, _)| address.clone()).collect();
            }
        }
    }

    /// Checks that the side's group can take part in a migration. Returns the group, and its
    /// primary's report.
    pub(super) fn check_side(
        &self,
        side: &MigrationSide,
    ) -> Result<(&Group, &MemberReport), String> {
        let name = &side.group;
        let no_primary = || format!("the group {name} has no primary that answers");
        let GroupView { group, reports, .. } = self.0.get(name).ok_or_else(no_primary)?;
        let healthy = reports
            .iter()
            .filter(|(_, report)| group.is_aligned(report) && report.fault.is_none());
        let is_primary = |(address, report): &&(Endpoint, MemberReport)| {
            group.primary() == Some(address) && report.role == Role::Primary
        };
        let (_, report) = healthy.clone().find(is_primary).ok_or_else(no_primary)?;
        if let Some((_, reason)) = report.missing_slots().first() {
            return Err(reason.clone());
        }
        let linked = healthy.filter(|(_, report)| report.is_link_up).count();
        if linked < side.replicas {
            return Err(format!(
                "the group {name} has {linked} replicas that follow, and a migration needs {}",
                side.replicas
            ));
        }
        Ok((group, report))
    }

    /// Lets the group serve as empty the slots whose keys its primary reports as missing.
    pub fn accept_loss(&self, cluster: &mut ClusterState, name: &str) -> Result<(), String> {
        let GroupView { group, reports, .. } = self.0.get(name).ok_or("there is no such group")?;
        let is_primary = |(address, report): &&(Endpoint, MemberReport)| {
            group.primary() == Some(address) && group.is_aligned(report)
        };
        let primary = reports.iter().find(is_primary);
        let missing = primary.map_or(&[][..], |(_, report)| report.missing_slots());
        if missing.is_empty() {
            return Err(format!(
                "the group {name} has no primary that reports missing slots"
            ));
        }
        let map = &mut cluster.map;
        map.version += 1;
        for (shard, _) in missing {
            map.history.accept_loss(name, *shard);
        }
        Ok(())
    }

    /// Checks that both groups can take part in a migration. Returns the epochs of the source's
    /// group and of the target's group.
    pub fn check_sides(&self, route: &MigrationRoute) -> Result<[u64; 2], String> {
        let epoch = |side| self.check_side(side).map(|(group, _)| group.epoch);
        Ok([epoch(&route.source)?, epoch(&route.target)?])
    }

    /// Returns the route that takes `slots` from their owner to the target, or why there is none.
    pub fn route(
        &self,
        cluster: &ClusterState,
        slots: SlotRange,
        target_group: &str,
        target_shard: usize,
    ) -> Result<MigrationRoute, String> {
        let target = cluster
            .map
            .group(target_group)
            .ok_or("there is no such group")?;
        if target_shard >= target.shards.len() {
            let last = target.shards.len() - 1;
            return Err(format!(
                "there is no shard {target_shard}: those of {target_group} are 0 to {last}"
            ));
        }
        let (source, source_shard) = cluster.map.owner(slots.first);
        let run = source.shards[source_shard]
            .iter()
            .find(|run| run.contains(slots.first))
            .expect("the owner has the slot");
        if slots.last > run.last {
            return Err(format!(
                "slots {slots} span several shards: those of shard {source_shard} of {} end at {}",
                source.name, run.last
            ));
        }
        if source.name == target_group && source_shard == target_shard {
            return Err(format!("slots {slots} are already on that shard"));
        }
        Ok(MigrationRoute {
            slots,
            source: self.side(&source.name, source_shard),
            target: self.side(target_group, target_shard),
        })
    }

    fn side(&self, name: &str, shard: usize) -> MigrationSide {
        let replicas = |view: &GroupView| {
            let others = view.group.members.len().saturating_sub(1);
            view.durability_replicas.min(others)
        };
        MigrationSide {
            group: name.into(),
            shard,
            replicas: self.0.get(name).map_or(0, replicas),
        }
    }
}
