//! This table measures for how long a migration between two groups freezes its slots.

use std::io::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::contender::RUVIO;
use crate::group::start_coordinators;
use crate::lines::{call, repeat};
use crate::report::median;
use crate::rows::{RANDOM_KEYS, VALUE_BYTES};
use crate::shards::keys_of;
use crate::support::client::{Client, Reply};
use crate::support::server::{Server, poll};

pub const NAME: &str = "cluster";
const GROUPS: [(&str, &str); 2] = [("a", "0-8191"), ("b", "8192-16383")];
const PIPELINE: usize = 16;

/// Each group is a primary and a replica.
struct Cluster {
    primaries: Vec<Server>,
    coordinators: Vec<Server>,
    _replicas: Vec<Server>,
}

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let count = (RANDOM_KEYS as f64 * scale).ceil() as usize;
    let keys = Vec::from_iter(keys_of(0).take(count));
    let value = "x".repeat(VALUE_BYTES);
    println!(
        "\n| A migration of {count} keys between groups | Frozen | At most | Longest wait of a writer | Whole migration |"
    );
    println!("|---|--:|--:|--:|--:|");
    for durability in ["everysec", "always"] {
        let cluster = Cluster::start(durability)?;
        let set = |index: usize| format!("SET {} {value}", keys[index]);
        repeat(&mut cluster.primaries[0].connect()?, 0..count, set)?;
        let mut figures = [const { Vec::new() }; 3];
        for round in 0..3 * rounds {
            let measured = cluster.migrate_under_load(round % 2, &keys, &value)?;
            for (all, new) in figures.iter_mut().zip(measured) {
                all.push(new);
            }
        }
        let [longest, wait, _] = figures
            .each_ref()
            .map(|all| all.iter().copied().fold(0.0, f64::max));
        let [frozen, _, seconds] = figures.map(median);
        println!(
            "| `{durability}` | {frozen:.1} ms | {longest:.1} ms | {wait:.1} ms | {seconds:.1} s |"
        );
    }
    Ok(())
}

impl Cluster {
    fn start(durability: &str) -> Result<Self> {
        let mut primaries = Vec::new();
        let mut replicas = Vec::new();
        let mut layout = String::new();
        for (name, slots) in GROUPS {
            let start = || {
                let flags = format!(
                    "--address 127.0.0.1:0 --durability {durability} --cluster-group {name} --replication-role managed"
                );
                Server::start(RUVIO, flags.split(' '))
            };
            let primary = start()?;
            let replica = start()?;
            layout += &format!(
                "[[groups]]\nname = '{name}'\nshards = 1\nslots = ['{slots}']\n\
                 members = [{{ address = '{}' }}, {{ address = '{}' }}]\n",
                primary.address(),
                replica.address()
            );
            primaries.push(primary);
            replicas.push(replica);
        }
        let coordinators = start_coordinators(&layout)?;
        for primary in &primaries {
            let mut client = primary.connect()?;
            poll("the map", || {
                Ok(text(&call(&mut client, "CLUSTER INFO")?)
                    .contains("known_nodes:4")
                    .then_some(()))
            })?;
        }
        Ok(Self {
            primaries,
            coordinators,
            _replicas: replicas,
        })
    }

    fn leader(&self) -> Result<Client> {
        for coordinator in &self.coordinators {
            let mut client = coordinator.connect()?;
            if text(&call(&mut client, "INFO")?).contains("is_leader:1") {
                return Ok(client);
            }
        }
        Err(Error::other("no coordinator leads"))
    }

    /// Migrates half of the slots. Returns the freeze and the writer's longest wait in
    /// milliseconds, and the whole migration's duration in seconds.
    fn migrate_under_load(&self, from: usize, keys: &[String], value: &str) -> Result<[f64; 3]> {
        let mut leader = self.leader()?;
        let stop = AtomicBool::new(false);
        let start = Instant::now();
        let mut migrate = || {
            call(
                &mut leader,
                &format!("COORDINATOR MOVE 0 8191 {} 0", GROUPS[1 - from].0),
            )?;
            poll("the migration", || {
                std::thread::sleep(Duration::from_millis(20));
                let status = call(&mut leader, "COORDINATOR STATUS")?;
                match field(&status, "error") {
                    Some(error) => Err(Error::other(error)),
                    None => Ok(field(&status, "state").filter(|state| state == "done")),
                }
            })
        };
        let wait = std::thread::scope(|scope| {
            let writer = scope.spawn(|| self.write_until_moved(from, keys, value, &stop));
            let moved = migrate().inspect_err(|_| stop.store(true, Relaxed));
            moved.and(writer.join().expect("the thread does not panic"))
        })?;
        let seconds = start.elapsed().as_secs_f64();
        let status = call(
            &mut self.primaries[from].connect()?,
            "RUVIO MOVESLOTS STATUS",
        )?;
        let frozen = field(&status, "freeze_ms").unwrap_or_default().parse();
        Ok([
            frozen.map_err(Error::other)?,
            wait.as_secs_f64() * 1000.0,
            seconds,
        ])
    }

    /// Returns the time from the last pipeline that the source took to the target's first replies.
    fn write_until_moved(
        &self,
        from: usize,
        keys: &[String],
        value: &str,
        stop: &AtomicBool,
    ) -> Result<Duration> {
        let mut clients = [
            self.primaries[from].connect()?,
            self.primaries[1 - from].connect()?,
        ];
        let mut takes_all = |end: usize| {
            for key in std::iter::from_fn(|| fastrand::choice(keys)).take(PIPELINE) {
                clients[end].send(&["SET", key, value])?;
            }
            let replies: Result<Vec<_>> = (0..PIPELINE).map(|_| clients[end].receive()).collect();
            Ok::<_, Error>(replies?.iter().all(|reply| *reply == Reply::ok()))
        };
        let mut last_taken = Instant::now();
        while !stop.load(Relaxed) && takes_all(0)? {
            last_taken = Instant::now();
        }
        while !stop.load(Relaxed) && !takes_all(1)? {}
        Ok(last_taken.elapsed())
    }
}

fn text(reply: &Reply) -> &str {
    reply.text().unwrap_or_default()
}

fn field(pairs: &Reply, name: &str) -> Option<String> {
    let Reply::Array(words) = pairs else {
        return None;
    };
    let pair = words.chunks(2).find(|pair| text(&pair[0]) == name)?;
    Some(text(&pair[1]).into())
}
