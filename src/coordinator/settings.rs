//! The coordinator's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::groups::Member;
use crate::cluster::{ClusterMap, MapGroup};
use crate::config::{
    DEFAULT_KEEPALIVE_SECONDS, Endpoint, LogFormat, TlsFiles, is_group_name, read_toml,
};
use crate::net::dial::DialOptions;
use crate::net::tls::Tls;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub id: u64,
    pub listen: Endpoint,
    pub data_dir: PathBuf,
    #[serde(default)]
    peers: Vec<String>,
    #[serde(default, deserialize_with = "password")]
    pub secret: Option<String>,
    #[serde(default, deserialize_with = "password")]
    auth: Option<String>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    tls_ca: Option<PathBuf>,
    #[serde(default)]
    pub tls_auth_clients: bool,
    #[serde(skip)]
    pub tls: Tls,
    #[serde(default = "number::<10_000>")]
    pub max_connections: u64,
    #[serde(default)]
    pub log_format: LogFormat,
    #[serde(default = "number::<500>")]
    pub ping_interval_ms: u64,
    #[serde(default = "number::<3000>")]
    pub down_after_ms: u64,
    #[serde(default)]
    pub unclean_failover: bool,
    #[serde(default)]
    pub primary_lease_ms: u64,
    #[serde(default)]
    pub join: bool,
    #[serde(default)]
    pub groups: Vec<GroupSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupSettings {
    pub name: String,
    pub members: Vec<Member>,
    /// The smallest number in `CLIENT DURABILITY REPLICAS` whose writes must survive.
    #[serde(default = "number::<1>")]
    durability_replicas: u64,
    /// With it, the groups are a cluster.
    pub shards: Option<usize>,
    /// Those that it has when the cluster begins.
    #[serde(default)]
    slots: Vec<String>,
}

fn number<const N: u64>() -> u64 {
    N
}

/// Serde's own error would quote a password that lacks its quotes.
fn password<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(value).map(Some);
    text.map_err(|_| D::Error::custom("expected text, in quotes"))
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut settings: Self = read_toml(path)?;
        for (variable, password) in [
            ("RUVIO_COORDINATOR_SECRET", &mut settings.secret),
            ("RUVIO_COORDINATOR_AUTH", &mut settings.auth),
        ] {
            if let Some(text) = std::env::var_os(variable) {
                *password = Some(
                    text.into_string()
                        .or(Err(format!("{variable} is not UTF-8")))?,
                );
            }
            password.take_if(|text| text.is_empty());
        }
        let paths = [&settings.tls_cert, &settings.tls_key, &settings.tls_ca];
        let files = TlsFiles::of(paths, settings.tls_auth_clients)
            .map_err(|[given, missing]| format!("{given} needs {missing}").replace('-', "_"))?;
        settings.tls = Tls::load(files)?;
        settings.check().map(|()| settings)
    }

    fn check(&self) -> Result<(), String> {
        let ensure = |holds: bool, fault: &str| holds.then_some(()).ok_or(fault.to_string());
        let (ping, lease) = (self.ping_interval_ms, self.primary_lease_ms);
        ensure(
            self.join || self.peers()?.contains_key(&self.id),
            "peers must list this coordinator too, unless join is true",
        )?;
        ensure(
            ping >= 10 && (2 * ping..=3_600_000).contains(&self.down_after_ms),
            "ping_interval_ms must be from 10 to half of down_after_ms, and that an hour at most",
        )?;
        ensure(
            lease == 0 || (2 * ping..=3_600_000).contains(&lease),
            "primary_lease_ms must be 0, or from twice ping_interval_ms to an hour",
        )?;
        ensure(
            self.max_connections > 0,
            "max_connections must be at least 1",
        )?;
        let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::new());
        for GroupSettings {
            name,
            members,
            durability_replicas,
            ..
        } in &self.groups
        {
            ensure(
                is_group_name(name) && names.insert(name),
                &format!("the group name {name:?} must be unique, and of letters, digits and -_."),
            )?;
            ensure(
                !members.is_empty() && members.iter().all(|it| addresses.insert(&it.address)),
                &format!("the group {name} must have members, and none that is listed twice"),
            )?;
            ensure(
                (1..members.len().max(2) as u64).contains(durability_replicas),
                "durability_replicas must be from 1 to the number of replicas",
            )?;
        }
        self.first_map().map(drop)
    }

    pub fn is_cluster(&self) -> bool {
        (self.groups.iter()).any(|group| group.shards.is_some() || !group.slots.is_empty())
    }

    /// With each group's first member in place of its primary. `None` if they are no cluster.
    pub fn first_map(&self) -> Result<Option<ClusterMap>, String> {
        if !self.is_cluster() {
            return Ok(None);
        }
        let deal = |GroupSettings {
                        name,
                        members,
                        shards,
                        slots,
                        ..
                    }: &GroupSettings| {
            let shards = shards.ok_or(format!(
                "the group {name} is in a cluster, and needs shards"
            ))?;
            MapGroup::new(name, members[0].address.clone(), shards, slots)
        };
        let map = ClusterMap {
            groups: self.groups.iter().map(deal).collect::<Result<_, _>>()?,
            ..ClusterMap::default()
        };
        map.check().map(|()| Some(map))
    }

    pub fn durability_replicas(&self, name: &str) -> usize {
        self.group(name)
            .map_or(1, |it| it.durability_replicas as usize)
    }

    pub fn peers(&self) -> Result<BTreeMap<u64, Endpoint>, String> {
        let mut peers = BTreeMap::new();
        for peer in &self.peers {
            let parts = peer.split_once('@');
            let parsed = parts.and_then(|(id, at)| Some((id.parse().ok()?, at.parse().ok()?)));
            let (id, address) =
                parsed.ok_or(format!("the peer {peer:?} is not <id>@<host>:<port>"))?;
            if peers.insert(id, address).is_some() {
                return Err(format!("two peers have the id {id}"));
            }
        }
        Ok(peers)
    }

    pub fn group(&self, name: &str) -> Option<&GroupSettings> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn to_members(&self) -> DialOptions {
        let words = self.auth.iter().flat_map(|auth| auth.splitn(2, ' '));
        self.caller(words.map(String::from).collect())
    }

    pub fn to_peers(&self) -> DialOptions {
        self.caller(self.secret.iter().cloned().collect())
    }

    fn caller(&self, login: Vec<String>) -> DialOptions {
        let name = format!("coordinator-{}", self.id);
        let tls = self.tls.clone();
        DialOptions {
            name,
            login,
            tls,
            keepalive_seconds: DEFAULT_KEEPALIVE_SECONDS,
        }
    }
}
