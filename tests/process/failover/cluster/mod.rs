//! These tests run several groups that share the slots. At first the tag `{b}` is on shard 0 of the
//! group a, and the tag `{a}` is on shard 1 of the group b.

mod faults;
mod growth;
mod maps;
mod migrations;
mod restores;

use std::collections::btree_map::{BTreeMap, Entry};

use super::*;

/// The slots that most tests migrate, which include the slot of `{b}`.
const RANGE: &str = "3000 3999";

impl Deployment {
    /// Starts two groups of this size with one coordinator, for tests in which no coordinator fails.
    fn start_cluster(members: usize, settings: &str) -> Result<Self> {
        Self::start_cluster_with(1, members, settings)
    }

    fn start_cluster_with(coordinators: usize, members: usize, settings: &str) -> Result<Self> {
        let mut cluster = Self::empty()?;
        for (name, slots) in [("a", "0-8191"), ("b", "8192-16383")] {
            // The log is retained, so that a consumer can follow a migration afterwards.
            let flags = format!("--cluster-group {name} --cdc-retain-bytes 16mb");
            cluster.add_members(name, members, &flags)?;
            cluster.group_tables += &format!("shards = {SHARDS}\nslots = ['{slots}']\n");
        }
        cluster.start_coordinators(coordinators, settings)?;
        cluster.await_convergence()?;
        Ok(cluster)
    }

    /// Sends `COORDINATOR` with these words, until a leader has answered.
    fn ask_leader(&self, words: &str) -> Result<Reply> {
        poll("a leader to answer", || {
            let mut leader = self.coordinators[self.leader()?].server.connect()?;
            let reply = ask(&mut leader, &format!("COORDINATOR {words}"))?;
            let is_redirected = reply
                .text()
                .is_some_and(|text| text.contains("not the leader"));
            Ok((!is_redirected).then_some(reply))
        })
    }

    fn status(&self) -> Result<BTreeMap<String, String>> {
        let Reply::Array(words) = self.ask_leader("STATUS")? else {
            return Ok(BTreeMap::new());
        };
        let pair = |pair: &[Reply]| (show(pair[0].clone()), show(pair[1].clone()));
        Ok(words.chunks(2).map(pair).collect())
    }

    /// Waits until no migration or rebalance runs, and returns `COORDINATOR STATUS`.
    fn await_idle(&self) -> Result<BTreeMap<String, String>> {
        let is_idle = |status: &BTreeMap<_, _>| {
            !status.is_empty() && status.values().all(|value| value != "running")
        };
        poll("the migrations to end", || {
            Ok(Some(self.status()?).filter(is_idle))
        })
        .inspect_err(|_| self.print_logs())
    }

    /// Sends `COORDINATOR MOVE` with these arguments, and returns the migration's id. It retries,
    /// because the command is refused while a member is slow to answer.
    fn begin_migration(&self, arguments: &str) -> Result<String> {
        poll("the migration to be accepted", || {
            let reply = self.ask_leader(&format!("MOVE {arguments}"))?;
            Ok(matches!(reply, Reply::Integer(_)).then(|| show(reply)))
        })
    }

    fn move_slots(&self, arguments: &str) -> Result<()> {
        let id = self.begin_migration(arguments)?;
        let status = self.await_idle()?;
        assert_eq!(
            (&*status["state"], status.get("id")),
            ("done", Some(&id)),
            "{status:?}"
        );
        Ok(())
    }

    /// Waits until all members are in sync and have one map, and no migration runs.
    fn await_convergence(&self) -> Result<()> {
        self.await_idle()?;
        let converged = poll("the cluster to converge", || {
            let info = self.coordinators[self.leader()?].ask("INFO")?;
            let mut groups = info.lines().filter(|line| line.starts_with("group_"));
            if !groups.all(|line| line.ends_with("state=ok")) {
                return Ok(None);
            }
            let mut maps = Vec::new();
            for member in &self.members {
                let mut client = member.server.connect()?;
                let report = show(ask(&mut client, "RUVIO REPORT")?);
                let has = |text| report.contains(text);
                if !has(r#""Primary""#) && !has(r#""is_link_up":true"#) {
                    return Ok(None);
                }
                maps.push(show(ask(&mut client, "CLUSTER NODES")?).replace("myself,", ""));
            }
            let is_served = |key| Ok::<_, std::io::Error>(self.owners(key)?.len() == 1);
            let agree = maps.iter().all(|map| *map == maps[0]);
            Ok((agree && is_served("{a}")? && is_served("{b}")?).then_some(()))
        });
        converged.inspect_err(|_| self.print_logs())
    }

    /// Returns the indexes of the members that accept a write to a key with this tag.
    fn owners(&self, tag: &str) -> Result<Vec<usize>> {
        let mut owners = Vec::new();
        for (index, member) in self.members.iter().enumerate() {
            let reply = member.ask(&format!("DEL {tag}probe"))?;
            owners.extend(reply.parse::<u8>().is_ok().then_some(index));
        }
        Ok(owners)
    }

    fn owner(&self, tag: &str) -> Result<&Process> {
        let owner = poll("an owner", || Ok(self.owners(tag)?.pop()))?;
        Ok(&self.members[owner])
    }
}

/// This client sends one command at a time, follows `MOVED`, and retries after `TRYAGAIN`. It keeps
/// its connections, since each new one through a proxy takes two threads.
struct ClusterClient {
    current: SocketAddr,
    connections: BTreeMap<SocketAddr, Client>,
}

impl ClusterClient {
    fn new(first: &Process) -> Self {
        Self {
            current: first.server.address(),
            connections: BTreeMap::new(),
        }
    }

    fn connection(&mut self) -> Result<&mut Client> {
        Ok(match self.connections.entry(self.current) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Client::connect(self.current)?),
        })
    }

    fn ask(&mut self, command: &str) -> Result<Reply> {
        poll("the owner", || match ask(self.connection()?, command)? {
            Reply::Error(text) if text.starts_with("MOVED") => {
                self.current = text.rsplit(' ').next().unwrap().parse().unwrap();
                Ok(None)
            }
            Reply::Error(text) if text.starts_with("TRYAGAIN") => Ok(None),
            reply => Ok(Some(reply)),
        })
    }
}
