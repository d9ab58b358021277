//! Discovery finds the shards, primaries and replicas behind the addresses in a URL.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisResult, Value, cmd, from_redis_value};

use crate::Error;
use crate::error::{is_reply, unavailable};
use crate::links::probe;
use crate::settings::{Address, Credentials, Settings};

/// A shard is one primary with its replicas and its hash slots.
pub struct Shard {
    pub primary: Address,
    pub replicas: Vec<Address>,
    slots: Vec<RangeInclusive<u16>>,
}

/// A layout lists the shards, as one server has reported them.
pub struct Layout {
    pub is_sharded: bool,
    /// There is always at least one shard.
    pub shards: Vec<Shard>,
    pub reported_by: Address,
}

impl Layout {
    /// Returns the shard that serves a slot. The first shard gets commands without a slot, and
    /// slots that the layout lacks, which it then redirects.
    pub fn owner(&self, slot: Option<u16>) -> &Shard {
        let has = |shard: &&Shard| {
            shard
                .slots
                .iter()
                .any(|range| slot.is_some_and(|slot| range.contains(&slot)))
        };
        self.shards.iter().find(has).unwrap_or(&self.shards[0])
    }
}

enum Role {
    Coordinator { groups: Vec<String> },
    Primary { replicas: Vec<Address> },
    Replica,
}

/// A discovery asks servers and coordinators for the layout, and remembers whom to ask next.
pub struct Discovery {
    pub settings: Settings,
    follows_primary: AtomicBool,
    members: Mutex<Vec<Address>>,
    group: OnceLock<String>,
}

impl Discovery {
    pub fn new(settings: Settings) -> Self {
        Self {
            follows_primary: AtomicBool::new(settings.addresses.len() > 1),
            members: Mutex::default(),
            group: settings
                .group
                .clone()
                .map(OnceLock::from)
                .unwrap_or_default(),
            settings,
        }
    }

    /// Whether the primary can change, so that each new connection must look it up.
    pub fn follows_primary(&self) -> bool {
        self.follows_primary.load(Relaxed)
    }

    pub async fn call<T: FromRedisValue>(&self, at: &Address, words: &[&str]) -> RedisResult<T> {
        let mut link = probe(&self.settings, at, &self.settings.credentials).await?;
        redis::Cmd::new().arg(words).query_async(&mut link).await
    }

    /// Returns a port's group, if the server is in a cluster, and the number of its shard.
    pub async fn identify_shard(&self, at: &Address) -> RedisResult<(Option<String>, String)> {
        let info: redis::InfoDict = self.call(at, &["INFO", "server"]).await?;
        let shard = info.get("ruvio_shard_id");
        let shard = shard.ok_or_else(|| unavailable(format_args!("{at} is no Ruvio server")))?;
        let group = info.get::<String>("ruvio_cluster_group");
        Ok((group.filter(|name| !name.is_empty()), shard))
    }

    pub async fn discover(&self) -> RedisResult<Layout> {
        let given = &self.settings.addresses;
        let learned = self.members.lock().unwrap().clone();
        let mut problems = Vec::new();
        for address in given
            .iter()
            .chain(learned.iter().filter(|address| !given.contains(address)))
        {
            match self.ask(address).await {
                Ok(layout) => {
                    if layout.is_sharded {
                        let shards = layout.shards.iter();
                        let all = shards
                            .flat_map(|shard| [&shard.primary].into_iter().chain(&shard.replicas));
                        *self.members.lock().unwrap() = all.cloned().collect();
                    }
                    return Ok(layout);
                }
                Err(error) if matches!(error.code(), Some("WRONGPASS" | "NOAUTH")) => {
                    return Err(error);
                }
                Err(error) => problems.push(format!("{address}: {}", Error::from(error))),
            }
        }
        Err(unavailable(format_args!(
            "found no primary. {}",
            problems.join("; ")
        )))
    }

    async fn ask(&self, address: &Address) -> RedisResult<Layout> {
        let Settings {
            group,
            coordinator_password,
            addresses,
            ..
        } = &self.settings;
        let is_named = group.is_some() || coordinator_password.is_some();
        if !(is_named && addresses.contains(address)) {
            match self.ask_server(address).await {
                Ok(Some(layout)) => return Ok(layout),
                Ok(None) => {}
                // The address may be a coordinator, which does not know the servers' users.
                Err(error) if is_reply(&error) && self.coordinator(address).await.is_ok() => {}
                Err(error) => return Err(error),
            }
        }
        self.ask_coordinator(address).await
    }

    async fn coordinator(&self, at: &Address) -> RedisResult<(MultiplexedConnection, Vec<String>)> {
        let credentials = Credentials {
            username: None,
            password: self.settings.coordinator_password.clone(),
        };
        let mut link = probe(&self.settings, at, &credentials).await?;
        match role(&mut link).await? {
            Role::Coordinator { groups } => Ok((link, groups)),
            _ => Err(unavailable("it is no coordinator")),
        }
    }

    async fn ask_coordinator(&self, address: &Address) -> RedisResult<Layout> {
        let (mut link, groups) = self.coordinator(address).await?;
        self.follows_primary.store(true, Relaxed);
        let mut problem = unavailable("it knows no such group");
        let groups = self.group.get().map_or(groups, |group| vec![group.clone()]);
        for group in &groups {
            let mut question = cmd("SENTINEL");
            question.arg("get-master-addr-by-name").arg(group);
            let primary: Option<(String, u16)> = question.query_async(&mut link).await?;
            let Some((host, port)) = primary else {
                continue;
            };
            match self.ask_server(&Address { host, port }).await {
                Ok(Some(layout)) => {
                    if groups.len() > 1
                        && self.identify_shard(&layout.reported_by).await?.0.is_none()
                    {
                        return Err(unavailable(
                            "it has several groups, so the URL must name one",
                        ));
                    }
                    if !layout.is_sharded {
                        // The client keeps to this group, even if more groups are added later.
                        self.group.get_or_init(|| group.clone());
                    }
                    return Ok(layout);
                }
                Ok(None) => {}
                Err(error) => problem = error,
            }
        }
        Err(problem)
    }

    /// Asks a server for the layout. Returns nothing if the address is a coordinator's.
    async fn ask_server(&self, address: &Address) -> RedisResult<Option<Layout>> {
        let mut link = probe(&self.settings, address, &self.settings.credentials).await?;
        let role = match role(&mut link).await {
            Ok(Role::Coordinator { .. }) => return Ok(None),
            Err(error) if error.code() == Some("NOPERM") && !self.follows_primary() => {
                Role::Replica
            }
            other => other?,
        };
        match cmd("CLUSTER")
            .arg("NODES")
            .query_async::<String>(&mut link)
            .await
        {
            Ok(text) => {
                let shards = parse_nodes(&text).filter(|shards| !shards.is_empty());
                let shards = shards.ok_or_else(|| unavailable("it names no primary"))?;
                return Ok(Some(Layout {
                    is_sharded: true,
                    reported_by: address.clone(),
                    shards,
                }));
            }
            Err(error) if !is_reply(&error) || error.code() == Some("CLUSTERDOWN") => {
                return Err(error);
            }
            Err(_) => {}
        }
        let replicas = match role {
            Role::Primary { replicas } => replicas,
            _ if self.follows_primary() => {
                return Err(unavailable(format_args!("{address} is a replica")));
            }
            _ => Vec::new(),
        };
        let shard = Shard {
            primary: address.clone(),
            replicas,
            slots: Vec::new(),
        };
        Ok(Some(Layout {
            is_sharded: false,
            reported_by: address.clone(),
            shards: vec![shard],
        }))
    }
}

async fn role(link: &mut MultiplexedConnection) -> RedisResult<Role> {
    let reply: Vec<Value> = cmd("ROLE").query_async(link).await?;
    let part = |index: usize| reply.get(index).cloned().unwrap_or(Value::Nil);
    Ok(match from_redis_value::<String>(part(0))?.as_str() {
        "sentinel" => Role::Coordinator {
            groups: from_redis_value(part(1))?,
        },
        "master" => {
            let listed: Vec<(String, u16, Value)> = from_redis_value(part(2))?;
            let replicas = listed
                .into_iter()
                .map(|(host, port, _)| Address { host, port });
            Role::Primary {
                replicas: replicas.collect(),
            }
        }
        _ => Role::Replica,
    })
}

/// Each line is `id host:port@bus flags primary ping pong epoch link slots...`.
fn parse_nodes(text: &str) -> Option<Vec<Shard>> {
    let lines = text.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let nodes: Vec<_> = lines.filter(|words| words.len() >= 8).collect();
    let address = |node: &Vec<&str>| Address::announced(node[1].split('@').next()?);
    let slots = |word: &&str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let primaries = nodes
        .iter()
        .filter(|node| node[2].split(',').any(|flag| flag == "master"));
    let shard = |node: &Vec<&str>| {
        let replicas = nodes.iter().filter(|other| other[3] == node[0]);
        Some(Shard {
            primary: address(node)?,
            replicas: replicas.map(address).collect::<Option<_>>()?,
            slots: node[8..].iter().filter_map(slots).collect(),
        })
    };
    primaries.map(shard).collect()
}
