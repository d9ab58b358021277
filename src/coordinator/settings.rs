//! A coordinator reads its settings from one TOML file. `docs/COORDINATOR.md` describes each key.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::control::GroupPolicy;
use super::group::Member;
use crate::cluster::{ClusterMap, MapGroup};
use crate::config::{
    DEFAULT_KEEPALIVE_SECONDS, Endpoint, LogFormat, TlsFiles, is_group_name, read_toml,
};
use crate::net::dial::DialOptions;
use crate::net::tls::Tls;

const PING_INTERVAL_MS_MIN: u64 = 10;
/// The lease is no shorter than this by default, since shards renew it only at their ticks.
const DEFAULT_LEASE_MS_MIN: u64 = 500;
const HOUR_MS: u64 = 3_600_000;

/// These are the settings of one coordinator. The fields are the keys of its file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CoordinatorSettings {
    pub id: u64,
    pub listen: Endpoint,
    pub data_dir: PathBuf,
    /// Where `/metrics`, `/healthz` and `/readyz` are served, if anywhere.
    pub metrics_address: Option<SocketAddr>,
    /// The first coordinators, each as `<id>@<host>:<port>`. This is used with an empty directory only.
    #[serde(default)]
    peers: Vec<String>,
    /// The password that clients and other coordinators log in with.
    #[serde(default, deserialize_with = "password")]
    pub secret: Option<String>,
    /// The login for the members, as `password` or `user password`.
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
    primary_lease_ms: Option<u64>,
    /// Whether the coordinator waits for `COORDINATOR ADD`, and ignores `peers`.
    #[serde(default)]
    pub join: bool,
    #[serde(default)]
    pub groups: Vec<GroupSettings>,
}

/// These are the settings of one group, from a `[[groups]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupSettings {
    pub name: String,
    pub members: Vec<Member>,
    /// How many replicas must have a record on disk for it to be committed.
    #[serde(default = "number::<1>")]
    durability_replicas: u64,
    #[serde(default)]
    acknowledge: Acknowledge,
    /// The number of shards on each member. Setting it makes the groups a cluster.
    pub shards: Option<usize>,
    /// The slots that the group has when the cluster begins.
    #[serde(default)]
    slots: Vec<String>,
}

/// This says who must have a write before a client is told of it.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Acknowledge {
    #[default]
    Quorum,
    Primary,
}

/// Returns a default for serde, which takes only the name of a function.
fn number<const N: u64>() -> u64 {
    N
}

/// Reads a password. Serde's own error would quote a password that lacks its quotes.
fn password<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(value).map(Some);
    text.map_err(|_| D::Error::custom("expected text, in quotes"))
}

impl CoordinatorSettings {
    /// Reads and checks the file. Passwords from the environment override those in the file.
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
        settings.check()?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), String> {
        let ensure = |holds: bool, fault: &str| holds.then_some(()).ok_or(fault.to_string());
        let ping = self.ping_interval_ms;
        let lease = self.primary_lease_ms.unwrap_or(0);
        ensure(
            self.join || self.peers()?.contains_key(&self.id),
            "peers must list this coordinator too, unless join is true",
        )?;
        ensure(
            ping >= PING_INTERVAL_MS_MIN && (2 * ping..=HOUR_MS).contains(&self.down_after_ms),
            "ping_interval_ms must be from 10 to half of down_after_ms, and that an hour at most",
        )?;
        ensure(
            lease == 0 || (2 * ping..=HOUR_MS).contains(&lease),
            "primary_lease_ms must be 0, or from twice ping_interval_ms to an hour",
        )?;
        ensure(
            self.max_connections > 0,
            "max_connections must be at least 1",
        )?;
        let mut names = BTreeSet::new();
        let mut addresses = BTreeSet::new();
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
                !members.is_empty()
                    && members
                        .iter()
                        .all(|member| addresses.insert(&member.address)),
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
        self.groups
            .iter()
            .any(|group| group.shards.is_some() || !group.slots.is_empty())
    }

    /// Returns the map that the settings describe, with each group's first member in place of its
    /// primary. Returns `None` if the groups are not a cluster.
    pub fn first_map(&self) -> Result<Option<ClusterMap>, String> {
        if !self.is_cluster() {
            return Ok(None);
        }
        let mut map = ClusterMap::default();
        for group in &self.groups {
            let name = &group.name;
            let shards = group.shards.ok_or(format!(
                "the group {name} is in a cluster, and needs shards"
            ))?;
            let address = group.members[0].address.clone();
            map.groups
                .push(MapGroup::new(name, address, shards, &group.slots)?);
        }
        map.check()?;
        Ok(Some(map))
    }

    /// Returns the rules by which the group `name` is managed.
    pub fn policy(&self, name: &str) -> GroupPolicy {
        let group = self.group(name);
        // A dead primary's lease then ends before the primary is found to be down.
        let default_lease_ms = (self.down_after_ms * 2 / 3).max(DEFAULT_LEASE_MS_MIN);
        GroupPolicy {
            members: group.map(|group| group.members.clone()).unwrap_or_default(),
            durability_replicas: self.durability_replicas(name),
            waits_for_replicas: group.is_none_or(|group| group.acknowledge == Acknowledge::Quorum),
            lease_ms: self.primary_lease_ms.unwrap_or(default_lease_ms),
            down_after_ms: self.down_after_ms,
            unclean_failover: self.unclean_failover,
        }
    }

    pub fn durability_replicas(&self, name: &str) -> usize {
        self.group(name)
            .map_or(1, |group| group.durability_replicas as usize)
    }

    /// Returns the address of each of the first coordinators, by its id.
    pub fn peers(&self) -> Result<BTreeMap<u64, Endpoint>, String> {
        let mut peers = BTreeMap::new();
        for peer in &self.peers {
            let parts = peer.split_once('@');
            let parsed =
                parts.and_then(|(id, address)| Some((id.parse().ok()?, address.parse().ok()?)));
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

    pub fn member_dial_options(&self) -> DialOptions {
        let words = self.auth.iter().flat_map(|auth| auth.splitn(2, ' '));
        self.dial_options(words.map(String::from).collect())
    }

    pub fn peer_dial_options(&self) -> DialOptions {
        self.dial_options(self.secret.iter().cloned().collect())
    }

    fn dial_options(&self, login: Vec<String>) -> DialOptions {
        DialOptions {
            name: format!("coordinator-{}", self.id),
            login,
            tls: self.tls.clone(),
            keepalive_seconds: DEFAULT_KEEPALIVE_SECONDS,
        }
    }
}
