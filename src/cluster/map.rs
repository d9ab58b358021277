//! Which group of a cluster has which slots, and on which of its shards.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{ConfigError, Durability, Endpoint, LoadedConfig, is_group_name, read_toml};
use crate::routing::{SHARDS_MAX, SLOT_COUNT, SlotRange};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterMap {
    /// Tells the maps of one set of coordinators from those of another. `None` for a file's.
    pub identity: Option<u64>,
    pub version: u64,
    /// In a server's copy, the address by which coordinators know that server.
    pub holder: Option<Endpoint>,
    pub groups: Vec<MapGroup>,
    /// The id of the latest move. They rise.
    #[serde(rename = "last_move")]
    pub last_migration_id: u64,
    /// That move, until it is committed or cancelled.
    pub running: Option<MigrationRoute>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MapGroup {
    pub name: String,
    /// That of the primary's shard 0.
    pub address: Endpoint,
    pub replicas: Vec<Endpoint>,
    /// The slots of each shard, as ascending runs that do not touch.
    pub shards: Vec<Vec<SlotRange>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MigrationRoute {
    pub slots: SlotRange,
    #[serde(rename = "from")]
    pub source: MigrationSide,
    #[serde(rename = "to")]
    pub target: MigrationSide,
}

/// One end of a move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MigrationSide {
    pub group: String,
    pub shard: usize,
    /// How many must have a record for it to outlive a failover.
    pub replicas: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u64,
    groups: Vec<FileGroup>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileGroup {
    name: String,
    address: Endpoint,
    shards: usize,
    #[serde(default)]
    slots: Vec<String>,
}

impl MapGroup {
    /// Deals the slots to the shards in equal runs.
    pub fn dealt(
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
        if let Some(twice) = ranges.windows(2).find_map(|it| it[0].overlap(it[1])) {
            return Err(format!("the group {name:?} lists slots {twice} twice"));
        }
        let count: usize = ranges.iter().map(|range| range.len()).sum();
        let mut dealt = vec![Vec::new(); shards];
        for (index, slot) in ranges.iter().flat_map(|it| it.first..=it.last).enumerate() {
            append(&mut dealt[index * shards / count], SlotRange::of(slot));
        }
        Ok(Self {
            name: name.into(),
            address,
            replicas: Vec::new(),
            shards: dealt,
        })
    }

    pub fn slot_count(&self) -> usize {
        self.shards.iter().flatten().map(|slots| slots.len()).sum()
    }

    pub fn shard_of(&self, slot: u16) -> Option<usize> {
        let has_it = |runs: &Vec<SlotRange>| runs.iter().any(|slots| slots.contains(slot));
        self.shards.iter().position(has_it)
    }
}

/// Joins `slots` to the last run if they touch.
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
        let File { version, groups } = read_toml(path)?;
        let deal = |it: FileGroup| MapGroup::dealt(&it.name, it.address, it.shards, &it.slots);
        let map = Self {
            version,
            groups: groups.into_iter().map(deal).collect::<Result<_, _>>()?,
            ..Self::default()
        };
        map.check().map(|()| map)
    }

    /// All else here takes for granted that it has passed.
    pub fn check(&self) -> Result<(), String> {
        let (mut names, mut ports, mut runs) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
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
                || !(0..shards.len()).all(|shard| ports.insert(address.for_shard(shard)))
            {
                return Err(format!(
                    "the group {name} needs a port of its own for each shard, from {address} on"
                ));
            }
            runs.extend(shards.iter().flatten().map(|slots| (*slots, name)));
        }
        runs.sort_by_key(|(slots, _)| slots.first);
        let (mut next, mut previous) = (0, "");
        let gap = |first, next: u16| format!("no group has slots {first}-{}", next - 1);
        for (slots, name) in runs {
            if !slots.is_valid() {
                return Err(format!("the group {name} has the slots {slots}"));
            } else if slots.first > next {
                return Err(gap(next, slots.first));
            } else if slots.first < next {
                let (first, last) = (slots.first, slots.last.min(next - 1));
                return Err(format!(
                    "both {previous} and {name} have slots {first}-{last}"
                ));
            }
            (next, previous) = (slots.last + 1, name);
        }
        let has = |end: &MigrationSide| {
            self.group(&end.group)
                .is_some_and(|group| end.shard < group.shards.len())
        };
        let is_possible =
            |it: &MigrationRoute| it.slots.is_valid() && has(&it.source) && has(&it.target);
        match next {
            SLOT_COUNT if self.running.iter().all(is_possible) => Ok(()),
            SLOT_COUNT => Err("its move names slots or a shard that are not there".into()),
            _ => Err(gap(next, SLOT_COUNT)),
        }
    }

    /// Says why a server of this group cannot use it, if so.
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

    /// With its shard.
    pub fn owner(&self, slot: u16) -> (&MapGroup, usize) {
        let mut groups = self.groups.iter();
        let owner = groups.find_map(|group| Some((group, group.shard_of(slot)?)));
        owner.expect("there is no gap")
    }

    /// That of the primary's shard.
    pub fn address_of(&self, end: &MigrationSide) -> Endpoint {
        let group = self.group(&end.group).expect("it was checked");
        group.address.for_shard(end.shard)
    }

    pub fn route_of(&self, id: u64) -> Option<&MigrationRoute> {
        self.running
            .as_ref()
            .filter(|_| id == self.last_migration_id)
    }

    /// Whether it is new enough to show the outcome of that move.
    pub fn has_decided(&self, id: u64) -> bool {
        id <= self.last_migration_id && self.route_of(id).is_none()
    }

    pub fn assign(&mut self, slots: SlotRange, to: &MigrationSide) {
        for group in &mut self.groups {
            for (shard, runs) in group.shards.iter_mut().enumerate() {
                let kept = runs.iter().flat_map(|run| run.without(slots)).flatten();
                let is_target = (&group.name, shard) == (&to.group, to.shard);
                let mut all = Vec::from_iter(kept.chain(is_target.then_some(slots)));
                all.sort_by_key(|run| run.first);
                runs.clear();
                all.into_iter().for_each(|run| append(runs, run));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::SlotTable;

    /// Each group is its name, its number of shards and its slots.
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
        let runs = |runs: &Vec<SlotRange>| Vec::from_iter(runs.iter().map(|it| it.to_string()));
        let shards = map.groups.iter().flat_map(|group| &group.shards);
        shards.map(|shard| runs(shard).join(" ")).collect()
    }

    #[test]
    fn a_groups_slots_are_dealt_in_equal_runs_and_join_up_again_after_moves() {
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
