//! The cluster map says which group has which slots, and on which of its shards.
//!
//! A map is stored and sent as JSON, so the names that serde uses must not change.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::slot_history::SlotHistory;
use crate::config::{ConfigError, Durability, Endpoint, LoadedConfig, is_group_name, read_toml};
use crate::routing::{SHARDS_MAX, SLOT_COUNT, SlotRange};

/// A cluster map assigns every slot to one shard of one group, and lists the groups' addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterMap {
    /// A random number that tells the maps of one set of coordinators from the maps of another set.
    /// A map from a topology file has none.
    pub identity: Option<u64>,
    pub version: u64,
    /// In the copy that is sent to a server, the address by which coordinators know that server.
    pub holder: Option<Endpoint>,
    pub groups: Vec<MapGroup>,
    /// The id of the latest migration. Each migration has a higher id than the previous one.
    #[serde(rename = "last_move")]
    pub last_migration_id: u64,
    #[serde(default, skip_serializing_if = "SlotHistory::is_empty")]
    pub history: SlotHistory,
    /// The latest migration, until it is committed or cancelled.
    pub running: Option<MigrationRoute>,
}

/// A map group is a cluster map's entry for one primary and its replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MapGroup {
    pub name: String,
    /// The address of the primary's shard 0.
    pub address: Endpoint,
    pub replicas: Vec<Endpoint>,
    /// The slots of each shard, as ascending ranges that do not touch.
    pub shards: Vec<Vec<SlotRange>>,
}

/// A route says which slots a coordinated migration takes from which shard to which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MigrationRoute {
    pub slots: SlotRange,
    #[serde(rename = "from")]
    pub source: MigrationSide,
    #[serde(rename = "to")]
    pub target: MigrationSide,
}

/// A side is either the source or the target of a coordinated migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MigrationSide {
    pub group: String,
    pub shard: usize,
    /// How many of the group's replicas must have a record for that record to survive a failover.
    pub replicas: usize,
}

/// This is the layout of the TOML file that the setting `cluster-topology` names.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopologyFile {
    version: u64,
    groups: Vec<TopologyFileGroup>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopologyFileGroup {
    name: String,
    address: Endpoint,
    shards: usize,
    #[serde(default)]
    slots: Vec<String>,
}

impl MapGroup {
    /// Creates a group without replicas, and splits `slots` evenly among its shards. Each entry of
    /// `slots` is one slot, or a range as `<first>-<last>`.
    pub fn new(
        name: &str,
        address: Endpoint,
        shards: usize,
        slots: &[String],
    ) -> Result<Self, String> {
        if !(1..=SHARDS_MAX).contains(&shards) {
            return Err(format!(
                "the group {name:?} must have from 1 to {SHARDS_MAX} shards"
            ));
        }
        let parse = |text: &String| {
            let range = text.parse().or_else(|()| format!("{text}-{text}").parse());
            range.map_err(|()| {
                format!("{text:?} of the group {name:?} is not <first>-<last>, from 0 to 16383")
            })
        };
        let mut ranges: Vec<SlotRange> = slots.iter().map(parse).collect::<Result<_, _>>()?;
        ranges.sort_by_key(|range| range.first);
        if let Some(twice) = ranges.windows(2).find_map(|pair| pair[0].overlap(pair[1])) {
            return Err(format!("the group {name:?} lists slots {twice} twice"));
        }
        let count: usize = ranges.iter().map(|range| range.len()).sum();
        let mut by_shard = vec![Vec::new(); shards];
        for (index, slot) in ranges
            .iter()
            .flat_map(|range| range.first..=range.last)
            .enumerate()
        {
            append(&mut by_shard[index * shards / count], SlotRange::of(slot));
        }
        Ok(Self {
            name: name.into(),
            address,
            replicas: Vec::new(),
            shards: by_shard,
        })
    }

    pub fn slot_count(&self) -> usize {
        self.shards.iter().flatten().map(|slots| slots.len()).sum()
    }

    pub fn shard_of(&self, slot: u16) -> Option<usize> {
        let has_slot = |runs: &Vec<SlotRange>| runs.iter().any(|slots| slots.contains(slot));
        self.shards.iter().position(has_slot)
    }
}

/// Appends `slots` to `runs`, and merges them into the last range if the two touch.
fn append(runs: &mut Vec<SlotRange>, slots: SlotRange) {
    match runs.last_mut() {
        Some(run) if run.last + 1 == slots.first => run.last = slots.last,
        _ => runs.push(slots),
    }
}

impl ClusterMap {
    /// Reads the map from the file that the setting `cluster-topology` names, if there is one. An
    /// error names the setting that is at fault.
    pub fn from_settings(loaded: &LoadedConfig) -> Result<Option<Self>, ConfigError> {
        let config = &loaded.config;
        let invalid = |setting: &str, cause: &str| loaded.origins[setting].error(cause);
        let (path, group) = match (&config.cluster_topology, &config.cluster_group) {
            (Some(path), Some(group)) => (path, group),
            (Some(_), None) => return Err(invalid("cluster-topology", "it needs cluster-group")),
            (None, Some(_)) if config.durability == Durability::Memory => {
                let cause = "it needs cluster-topology, or else a log, since coordinators need one";
                return Err(invalid("cluster-group", cause));
            }
            (None, _) => return Ok(None),
        };
        let invalid_file =
            |cause| invalid("cluster-topology", &format!("{}: {cause}", path.display()));
        let map = Self::read(path).map_err(invalid_file)?;
        map.check_member(group, config.shards)
            .map_err(invalid_file)?;
        Ok(Some(map))
    }

    fn read(path: &Path) -> Result<Self, String> {
        let file: TopologyFile = read_toml(path)?;
        let mut map = Self {
            version: file.version,
            ..Self::default()
        };
        for group in file.groups {
            map.groups.push(MapGroup::new(
                &group.name,
                group.address,
                group.shards,
                &group.slots,
            )?);
        }
        map.check()?;
        Ok(map)
    }

    /// Checks that the map is consistent. The other methods assume that this check has passed.
    pub fn check(&self) -> Result<(), String> {
        self.check_groups()?;
        self.check_slots()?;
        let exists = |side: &MigrationSide| {
            self.group(&side.group)
                .is_some_and(|group| side.shard < group.shards.len())
        };
        if let Some(route) = &self.running
            && !(route.slots.is_valid() && exists(&route.source) && exists(&route.target))
        {
            return Err("its migration names slots or a shard that are not there".into());
        }
        Ok(())
    }

    /// Checks that each group has a name of its own, and each shard a port of its own. The server
    /// ports are not counted, because maps of format version 1 leave no room for them, and must open.
    fn check_groups(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        let mut ports = BTreeSet::new();
        for MapGroup {
            name,
            address,
            shards,
            ..
        } in &self.groups
        {
            if !is_group_name(name) || !names.insert(name) {
                return Err(format!(
                    "the group name {name:?} must be unique, and of letters, digits and -_."
                ));
            }
            if !(1..=SHARDS_MAX).contains(&shards.len())
                || !(0..shards.len())
                    .all(|shard| ports.insert((&address.host, usize::from(address.port) + shard)))
            {
                return Err(format!(
                    "the group {name} needs a port of its own for each shard, from {address} on"
                ));
            }
        }
        Ok(())
    }

    /// Checks that every slot has exactly one owner.
    fn check_slots(&self) -> Result<(), String> {
        let mut runs = Vec::new();
        for group in &self.groups {
            runs.extend(
                group
                    .shards
                    .iter()
                    .flatten()
                    .map(|slots| (*slots, &group.name)),
            );
        }
        runs.sort_by_key(|(slots, _)| slots.first);
        let gap = |first, end: u16| format!("no group has slots {first}-{}", end - 1);
        let mut next_slot = 0;
        let mut previous_name = "";
        for (slots, name) in runs {
            if !slots.is_valid() {
                return Err(format!("the group {name} has the slots {slots}"));
            } else if slots.first > next_slot {
                return Err(gap(next_slot, slots.first));
            } else if slots.first < next_slot {
                let last = slots.last.min(next_slot - 1);
                return Err(format!(
                    "both {previous_name} and {name} have slots {}-{last}",
                    slots.first
                ));
            }
            next_slot = slots.last + 1;
            previous_name = name;
        }
        if next_slot != SLOT_COUNT {
            return Err(gap(next_slot, SLOT_COUNT));
        }
        Ok(())
    }

    /// Checks that the map fits a server that is in the group `name` and has this many shards.
    pub fn check_member(&self, name: &str, shards: usize) -> Result<(), String> {
        match self.group(name).map(|group| group.shards.len()) {
            None => Err(format!("the map has no group {name}")),
            Some(listed) if listed != shards => Err(format!(
                "the group {name} has {listed} shards in the map, and this server {shards}"
            )),
            Some(_) => Ok(()),
        }
    }

    pub fn group(&self, name: &str) -> Option<&MapGroup> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// Returns the group that has the slot, and the shard of that group.
    pub fn owner(&self, slot: u16) -> (&MapGroup, usize) {
        let mut groups = self.groups.iter();
        let owner = groups.find_map(|group| Some((group, group.shard_of(slot)?)));
        owner.expect("a checked map gives every slot an owner")
    }

    /// Returns the address of that side's shard on its group's primary.
    pub fn address_of(&self, side: &MigrationSide) -> Endpoint {
        let group = self
            .group(&side.group)
            .expect("a checked map has both sides of its migration");
        group.address.for_shard(side.shard, group.shards.len())
    }

    /// Returns the route of the migration with this id, if that migration is running.
    pub fn route_of(&self, id: u64) -> Option<&MigrationRoute> {
        self.running
            .as_ref()
            .filter(|_| id == self.last_migration_id)
    }

    /// Returns whether the map is new enough to show the outcome of the migration with this id.
    pub fn has_decided(&self, id: u64) -> bool {
        id <= self.last_migration_id && self.route_of(id).is_none()
    }

    /// Takes `slots` from the shards that have them, and gives them to `target`.
    pub fn assign(&mut self, slots: SlotRange, target: &MigrationSide) {
        for group in &mut self.groups {
            for (shard, runs) in group.shards.iter_mut().enumerate() {
                let mut owned =
                    Vec::from_iter(runs.drain(..).flat_map(|run| run.without(slots)).flatten());
                if group.name == target.group && shard == target.shard {
                    owned.push(slots);
                }
                owned.sort_by_key(|run| run.first);
                for run in owned {
                    append(runs, run);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::SlotTable;

    /// Writes and reads a topology file. Each group is its name, its number of shards and its
    /// slots.
    fn read(groups: &[(&str, usize, &str)]) -> Result<ClusterMap, String> {
        let group = |(port, (name, shards, slots)): (u16, &(&str, usize, &str))| {
            let slots = Vec::from_iter(slots.split_whitespace());
            format!(
                "[[groups]]\r\nname = '{name}'\naddress = 'db:{port}'\nshards = {shards}\nslots = {slots:?}\n"
            )
        };
        let groups = String::from_iter((7000..).step_by(3).zip(groups).map(group));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}version = 1\n{groups}")).unwrap();
        ClusterMap::read(file.path())
    }

    fn shown(map: &ClusterMap) -> Vec<String> {
        let runs = |runs: &Vec<SlotRange>| Vec::from_iter(runs.iter().map(ToString::to_string));
        let shards = map.groups.iter().flat_map(|group| &group.shards);
        shards.map(|shard| runs(shard).join(" ")).collect()
    }

    #[test]
    fn a_groups_slots_are_split_evenly_and_merge_again_after_migrations() {
        let groups = [
            ("a", 2, "8-9 0-2 3"),
            ("b", 1, "4-7 10-16383"),
            ("c", 1, ""),
        ];
        let mut map = read(&groups).unwrap();
        assert_eq!(shown(&map), ["0-2", "3-3 8-9", "4-7 10-16383", ""]);
        let to = |group: &str, shard| MigrationSide {
            group: group.into(),
            shard,
            replicas: 0,
        };
        map.assign("4-7".parse().unwrap(), &to("a", 1));
        map.assign("1-1".parse().unwrap(), &to("c", 0));
        assert_eq!(shown(&map), ["0-0 2-2", "3-9", "10-16383", "1-1"]);
        assert_eq!((map.check(), map.owner(5).1), (Ok(()), 1));
    }

    #[test]
    fn a_server_that_was_on_its_own_keeps_each_slot_on_its_shard() {
        let map = read(&[("a", 3, "0-16383")]).unwrap();
        let alone = SlotTable::new(3);
        assert!((0..SLOT_COUNT).all(|slot| map.owner(slot).1 == alone.owner(slot)));
    }

    #[test]
    fn a_faulty_map_is_refused_with_the_reason() {
        for (second, reason) in [
            (("b", 1, "101-16383"), "no group has slots 100-100"),
            (("b", 1, "100-16000"), "no group has slots 16001-16383"),
            (("b", 1, "90-16383"), "both a and b have slots 90-99"),
            (("b", 1, "100-16383 200"), "lists slots 200-200 twice"),
            (("b", 1, "100-16384"), "is not <first>-<last>"),
            (("b", 0, "100-16383"), "from 1 to 128 shards"),
            (("a", 1, "100-16383"), "must be unique"),
        ] {
            let refusal = read(&[("a", 1, "0-99"), second]).unwrap_err();
            assert!(refusal.contains(reason), "{refusal}");
        }
        let refusal = read(&[("a", 4, "0-16383"), ("b", 1, "")]).unwrap_err();
        assert!(refusal.contains("a port of its own"), "{refusal}");
    }
}
