//! These tests run real servers and three coordinators, each behind a proxy that can cut its links.

mod cluster;
mod consensus;
mod coordinators;
mod faults;
mod load;
mod sentinel;

use std::net::SocketAddr;

use super::*;
use crate::shards::{expect, send, show};
use crate::support::ports::Ports;
use crate::support::proxy::{Cut, Network, Proxy};

const SHARDS: u16 = 2;

/// A process is a server or a coordinator, together with the proxy in front of it.
struct Process {
    server: Server,
    /// The name that the process gives on the links that it opens.
    name: String,
    proxy: Proxy,
    _ports: Ports,
}

/// A deployment is the servers of one or more groups, and the coordinators that watch them.
struct Deployment {
    members: Vec<Process>,
    coordinators: Vec<Process>,
    /// The `[[groups]]` tables with which each coordinator's file ends.
    group_tables: String,
    network: Network,
    files: tempfile::TempDir,
}

impl Deployment {
    /// Starts a primary, two replicas and three coordinators. `settings` are further lines for the
    /// coordinators' files.
    fn start(settings: &str) -> Result<Self> {
        let mut group = Self::empty()?;
        let has_lease = settings.contains("primary_lease_ms");
        group.add_members("main", 3, &format!("--primary-lease {has_lease}"))?;
        group.start_coordinators(settings)?;
        group.await_health()?;
        for coordinator in 0..3 {
            poll("all to know the primary", || group.primary(coordinator))?;
        }
        Ok(group)
    }

    fn empty() -> Result<Self> {
        Ok(Self {
            members: Vec::new(),
            coordinators: Vec::new(),
            group_tables: String::new(),
            network: Network::default(),
            files: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?,
        })
    }

    fn add_members(&mut self, group: &str, count: usize, flags: &str) -> Result<()> {
        let first = self.members.len();
        for _ in 0..count {
            let ports = Ports::reserve(1 + SHARDS)?;
            let role = self.members.get(first).map_or("primary".into(), |primary| {
                format!("replica --replication-primary {}", primary.proxy.address())
            });
            let server = start(&format!(
                "--address {} --shards {SHARDS} --durability everysec --wal-segment-bytes 64kb \
                 --cdc-retain-bytes 0 --replication-role {role} {flags}",
                ports.first,
            ))?;
            let name = format!("replica-{}", ports.first);
            let proxy = Proxy::start(&self.network, &name, ports.first, SHARDS)?;
            self.members.push(Process {
                server,
                name,
                proxy,
                _ports: ports,
            });
        }
        let member = |process: &Process| format!("{{ address = '{}' }}", process.proxy.address());
        let members = Vec::from_iter(self.members[first..].iter().map(member)).join(", ");
        self.group_tables += &format!("[[groups]]\nname = '{group}'\nmembers = [{members}]\n");
        Ok(())
    }

    fn start_coordinators(&mut self, settings: &str) -> Result<()> {
        let reservations: Vec<_> = (1..=3)
            .map(|id| self.reserve_coordinator(id))
            .collect::<Result<_>>()?;
        let peer = |(id, (_, proxy)): (u32, &(Ports, Proxy))| format!("{id}@{}", proxy.address());
        let peers = Vec::from_iter((1..).zip(&reservations).map(peer));
        let settings = format!("peers = {peers:?}\n{settings}");
        for reservation in reservations {
            self.add_coordinator(reservation, &settings)?;
        }
        Ok(())
    }

    fn reserve_coordinator(&self, id: usize) -> Result<(Ports, Proxy)> {
        let ports = Ports::reserve(1)?;
        let proxy = Proxy::start(&self.network, &format!("coordinator-{id}"), ports.first, 1)?;
        Ok((ports, proxy))
    }

    fn add_coordinator(&mut self, (ports, proxy): (Ports, Proxy), settings: &str) -> Result<()> {
        let id = self.coordinators.len() + 1;
        let path = self.files.path().join(format!("{id}.toml"));
        let listen = ports.first;
        // Unless a test wants many failovers, a slow machine must not cause one.
        let down_after = if settings.contains("down_after_ms") {
            ""
        } else {
            "down_after_ms = 2000"
        };
        let text = format!(
            "id = {id}\nlisten = '{listen}'\ndata_dir = 'state'\nping_interval_ms = 100\n\
             {down_after}\n{settings}\n{}",
            self.group_tables
        );
        std::fs::write(&path, text)?;
        self.coordinators.push(Process {
            server: Server::start(RUVIO, ["coordinator", "--config", path.to_str().unwrap()])?,
            name: format!("coordinator-{id}"),
            proxy,
            _ports: ports,
        });
        Ok(())
    }

    fn info(&self, coordinator: usize, field: &str) -> Result<String> {
        crate::changes::info(&mut self.coordinators[coordinator].server.connect()?, field)
    }

    fn failovers(&self, coordinator: usize) -> Result<usize> {
        Ok(self.info(coordinator, "failovers_total")?.parse().unwrap())
    }

    /// Returns the index of the member that this coordinator names as the primary.
    fn primary(&self, coordinator: usize) -> Result<Option<usize>> {
        let mut client = self.coordinators[coordinator].server.connect()?;
        let answer = show(ask(&mut client, "SENTINEL get-master-addr-by-name main")?);
        let is_named =
            |member: &Process| answer.ends_with(&format!(" {}]", member.proxy.address().port()));
        Ok(self.members.iter().position(is_named))
    }

    fn leader(&self) -> Result<usize> {
        let leads = |index: &usize| self.info(*index, "is_leader").is_ok_and(|flag| flag == "1");
        poll("a leader", || Ok((0..self.coordinators.len()).find(leads)))
    }

    /// Waits for one primary that takes writes, and two replicas with its data. Returns the
    /// primary's index.
    fn await_health(&self) -> Result<usize> {
        let healthy = poll("the group to be healthy", || {
            let Some(primary) = self.primary(0)? else {
                return Ok(None);
            };
            let mut client = self.members[primary].server.connect()?;
            let mut answers = Vec::new();
            for command in ["SET {a}probe 1", "SET {b}probe 1", "WAIT 2 100"] {
                answers.push(show(ask(&mut client, command)?));
            }
            let mut digests = Vec::new();
            for member in &self.members {
                for shard in 0..SHARDS {
                    let mut client = member.server.connect_to(shard)?;
                    digests.push(show(ask(&mut client, "RUVIO DIGEST")?));
                }
            }
            let agree = digests
                .chunks(SHARDS.into())
                .all(|of_member| *of_member == digests[..SHARDS.into()]);
            let mut is_healthy = self.info(0, "group_main")?.ends_with("3/3,state=ok");
            for member in &self.members {
                let report = show(ask(&mut member.server.connect()?, "RUVIO REPORT")?);
                is_healthy &= report.contains(r#""is_vouched_for":true"#);
            }
            Ok((answers == ["OK", "OK", "2"] && agree && is_healthy).then_some(primary))
        });
        healthy.inspect_err(|_| self.print_logs())
    }

    fn await_failovers(&self, coordinator: usize, count: usize) -> Result<()> {
        poll("a failover", || {
            Ok((self.failovers(coordinator)? >= count).then_some(()))
        })
        .inspect_err(|_| self.print_logs())
    }

    fn print_logs(&self) {
        for process in self.members.iter().chain(&self.coordinators) {
            let name = &process.name;
            let proxy = process.proxy.address();
            println!("{name}, behind {proxy}:\n{}", process.server.log().unwrap());
        }
    }

    fn cut(&self, from: &str, to: &str, shard: Option<u16>) {
        self.network.cut(Cut {
            from: from.into(),
            to: to.into(),
            shard,
        });
    }

    /// Returns the members' own addresses. Clients bypass the proxies, so that they still reach a
    /// primary that is cut off.
    fn addresses(&self) -> Vec<SocketAddr> {
        self.members
            .iter()
            .map(|member| member.server.address())
            .collect()
    }
}
