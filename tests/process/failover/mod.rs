//! These tests run real servers and coordinators, each behind a proxy that can cut its links.

mod cluster;
mod commit;
mod consensus;
mod coordinators;
mod disks;
mod faults;
mod formats;
mod health;
mod load;
mod outages;
mod roles;
mod sentinel;
mod switchover;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::*;
use crate::shards::{expect, send, show};
use crate::support::ports::Ports;
use crate::support::proxy::{Cut, Network, Proxy};

const SHARDS: u16 = 2;
/// With this setting no silence causes a failover within a test, and no lease ends.
const NO_TIMEOUTS: &str = "down_after_ms = 300000";
/// This script increments its key, and then runs for longer than the tests' usual `down_after_ms`.
pub const LONG_SCRIPT: &str = "
    local function now() local time = redis.call('TIME') return time[1] + time[2] / 1e6 end
    local count, start = redis.call('INCR', KEYS[1]), now()
    while now() - start < 3.5 do for _ = 1, 1e5 do end end
    return count";
/// This stands for the reply on a connection that the server has closed instead.
const CLOSED: &str = "(closed)";

/// Returns the reply to a command as text, or `CLOSED`.
fn reply_or_closed(client: &mut Client, command: &str) -> Result<String> {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match ask(client, command) {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {
            Ok(CLOSED.into())
        }
        reply => reply.map(show),
    }
}

/// Returns a field of a coordinator's `INFO`. That of a group is empty until the coordinators have
/// recorded the group.
pub fn info_field<'t>(info: &'t str, field: &str) -> &'t str {
    let value = |line: &'t str| line.strip_prefix(field)?.strip_prefix(':');
    info.lines().find_map(value).unwrap_or_default()
}

/// A process is a server or a coordinator, together with the proxy in front of it.
struct Process {
    server: Server,
    /// The name that the process gives on the links that it opens.
    name: String,
    proxy: Proxy,
    _ports: Ports,
}

impl Process {
    /// Sends one command on a new connection, and returns its reply or `CLOSED`.
    fn ask(&self, command: &str) -> Result<String> {
        reply_or_closed(&mut self.server.connect()?, command)
    }

    #[track_caller]
    fn expect(&self, script: &str) {
        expect(&mut self.server.connect().unwrap(), script);
    }

    /// Repeats a command until it has this reply.
    fn await_reply(&self, command: &str, reply: &str) -> Result<()> {
        poll(command, || Ok((self.ask(command)? == reply).then_some(())))
    }

    fn data_dir(&self) -> PathBuf {
        self.server.dir().join("data")
    }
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
        Self::start_sized(3, 3, settings)
    }

    /// Starts a group of three with one coordinator, for tests in which no coordinator fails.
    fn start_small(settings: &str) -> Result<Self> {
        Self::start_sized(3, 1, settings)
    }

    fn start_sized(members: usize, coordinators: usize, settings: &str) -> Result<Self> {
        let mut group = Self::empty()?;
        group.add_members("main", members, "")?;
        group.start_coordinators(coordinators, settings)?;
        group.await_health()?;
        for coordinator in 0..coordinators {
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

    /// Starts managed members, and lists them as a group.
    fn add_members(&mut self, group: &str, count: usize, flags: &str) -> Result<()> {
        let first = self.members.len();
        for _ in 0..count {
            self.add_member(flags)?;
        }
        self.list_group(group, first);
        Ok(())
    }

    fn add_member(&mut self, flags: &str) -> Result<()> {
        let ports = Ports::reserve(1 + SHARDS)?;
        let server = start(&format!(
            "--address {} --shards {SHARDS} --durability everysec --wal-segment-bytes 64kb \
             --cdc-retain-bytes 0 --replication-role managed {flags}",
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
        Ok(())
    }

    /// Adds the table of a group that has the members from index `first` on.
    fn list_group(&mut self, group: &str, first: usize) {
        let member = |process: &Process| format!("{{ address = '{}' }}", process.proxy.address());
        let members = Vec::from_iter(self.members[first..].iter().map(member)).join(", ");
        self.group_tables += &format!("[[groups]]\nname = '{group}'\nmembers = [{members}]\n");
    }

    fn start_coordinators(&mut self, count: usize, settings: &str) -> Result<()> {
        let reservations: Vec<_> = (1..=count)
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

    fn edit_files(&self, edit: impl Fn(String) -> String) -> Result<()> {
        for id in 1..=self.coordinators.len() {
            let path = self.files.path().join(format!("{id}.toml"));
            std::fs::write(&path, edit(std::fs::read_to_string(&path)?))?;
        }
        Ok(())
    }

    /// Edits the coordinators' files, and restarts them one at a time.
    fn reconfigure(&mut self, edit: impl Fn(String) -> String) -> Result<()> {
        self.edit_files(edit)?;
        for coordinator in &mut self.coordinators {
            coordinator.server.restart()?;
        }
        Ok(())
    }

    fn info(&self, coordinator: usize, field: &str) -> Result<String> {
        let text = show(ask(
            &mut self.coordinators[coordinator].server.connect()?,
            "INFO",
        )?);
        Ok(info_field(&text, field).into())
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

    /// Waits for one primary that takes writes, and for all other members to be in sync with it.
    /// Returns the primary's index.
    fn await_health(&self) -> Result<usize> {
        let is_ok = || Ok::<_, std::io::Error>(self.info(0, "group_main")?.ends_with("state=ok"));
        let replicas = (self.members.len() - 1).to_string();
        let wait = format!("WAIT {replicas} 100");
        let healthy = poll("the group to be healthy", || {
            let (true, Some(primary)) = (is_ok()?, self.primary(0)?) else {
                return Ok(None);
            };
            // The coordinator may not have noticed the latest fault yet, so the members are asked.
            let mut client = self.members[primary].server.connect()?;
            for (command, reply) in [
                ("SET {a}probe 1", "OK"),
                ("SET {b}probe 1", "OK"),
                (&*wait, &*replicas),
            ] {
                if reply_or_closed(&mut client, command)? != reply {
                    return Ok(None);
                }
            }
            let mut digests = Vec::new();
            for member in &self.members {
                for shard in 0..SHARDS {
                    let mut client = member.server.connect_to(shard)?;
                    digests.push(reply_or_closed(&mut client, "RUVIO DIGEST")?);
                }
            }
            let agree = digests
                .chunks(SHARDS.into())
                .all(|of_member| *of_member == digests[..SHARDS.into()]);
            Ok((agree && is_ok()?).then_some(primary))
        });
        healthy.inspect_err(|_| self.print_logs())
    }

    /// Waits until the group's line in `INFO` has all these parts.
    fn await_state(&self, parts: &[&str]) -> Result<()> {
        poll(&format!("a state with {parts:?}"), || {
            let line = self.info(0, "group_main")?;
            Ok(parts.iter().all(|part| line.contains(part)).then_some(()))
        })
        .inspect_err(|_| self.print_logs())
    }

    /// Waits until a failover, to which this share of the members answers, needs an operator.
    fn await_blocked_failover(&self, answering: &str) -> Result<()> {
        self.await_state(&[&format!("={answering},"), "FAILOVER main FORCE"])
    }

    /// Kills a replica of a healthy group of three, and waits until it has left the in-sync set.
    fn drop_replica(&mut self, replica: usize) -> Result<()> {
        let others = (0..3).filter(|index| *index != replica);
        let others = Vec::from_iter(others.map(|it| self.members[it].proxy.address().to_string()));
        let event = format!("the in-sync set of main is {}\n", others.join(" "));
        let count = |group: &Self| {
            let logs = group.coordinators.iter().map(|it| it.server.log());
            let logs: Result<String> = logs.collect();
            logs.map(|logs| logs.matches(&event).count())
        };
        let before = count(self)?;
        self.members[replica].server.kill()?;
        poll(&event, || Ok((count(self)? > before).then_some(())))
    }

    fn await_failovers(&self, coordinator: usize, count: usize) -> Result<()> {
        poll("a failover", || {
            Ok((self.failovers(coordinator)? >= count).then_some(()))
        })
        .inspect_err(|_| self.print_logs())
    }

    fn print_logs(&self) {
        println!("{:?}", self.coordinators[0].ask("INFO"));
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

    /// Cuts the links from one member to another, in that direction only.
    fn cut_members(&self, from: usize, to: usize) {
        self.cut(&self.members[from].name, &self.members[to].name, None);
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
