//! These tables measure a managed group of three: its writes, its reads, and a switchover.

use std::io::{Error, Read, Result, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::contender::{Contender, Durability, RUVIO};
use crate::keyed_load::{Command, KeyedLoad};
use crate::lines::{call, pipeline, repeat};
use crate::replication::follow;
use crate::report::{median, print_columns, print_figures};
use crate::rows::{RANDOM_KEYS, VALUE_BYTES};
use crate::support::client::Reply;
use crate::support::ports::Ports;
use crate::support::server::{Server, poll};

pub const NAME: &str = "group";
const CLIENTS: usize = 50;
const MEMBERS: usize = 3;
/// The two servers take short turns, so that a change in the machine's speed affects both alike.
const READ_TURNS_PER_ROUND: u32 = 8;
const SWITCHOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// A primary and its replicas, with the coordinators of Ruvio's group.
struct Group {
    /// The first member is the first primary.
    members: Vec<Server>,
    coordinators: Vec<Server>,
}

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let contenders = Contender::all()?;
    let time = Duration::from_secs_f64(2.0 * scale.min(1.0));
    let mut samples = vec![Vec::new(); contenders.len()];
    for turn in 0..rounds * contenders.len() {
        let index = (turn + turn / contenders.len()) % contenders.len();
        let (group, wait) = match index {
            0 => (Group::managed()?, false),
            _ => (Group::of_peer(&contenders[index])?, true),
        };
        samples[index].push(write_rate(&group.members[0], wait, time)?);
    }
    print_columns(&contenders);
    let rates = Vec::from_iter(samples.into_iter().map(median));
    print_figures("SET c50 p1, on a replica's disk", "writes/s", &rates);

    println!(
        "\n| `GET c50 p16`, million/s | Lone server | Primary of a group | Share |\n|---|--:|--:|--:|"
    );
    let count = (RANDOM_KEYS as f64 * scale).ceil() as usize;
    let keys = Vec::from_iter((0..count).map(|number| format!("key:{number:012}")));
    let group = Group::managed()?;
    let lone = Contender::ruvio().start(Durability::Everysec)?;
    let servers = [&lone, &group.members[0]];
    let value = "x".repeat(VALUE_BYTES);
    for server in servers {
        repeat(&mut server.connect()?, 0..count, |index| {
            format!("SET {} {value}", keys[index])
        })?;
        call(&mut server.connect()?, "SAVE")?;
    }
    for (name, has_writer) in [
        ("No writes", false),
        ("Beside 500 writes/s to another key", true),
    ] {
        let mut rates = [Vec::new(), Vec::new()];
        for turn in 0..2 * rounds * READ_TURNS_PER_ROUND as usize {
            let index = (turn + turn / 2) % 2;
            let time = time / READ_TURNS_PER_ROUND;
            rates[index].push(read_rate(servers[index], &keys, has_writer, time)? / 1e6);
        }
        let [alone, in_group] = rates.map(median);
        println!(
            "| {name} | {alone:.2} | {in_group:.2} | {:.0}% |",
            100.0 * in_group / alone
        );
    }

    let pauses = (0..3 * rounds).map(|round| group.switchover_pause_ms(round % MEMBERS));
    let pauses: Vec<_> = pauses.collect::<Result<_>>()?;
    let longest = pauses.iter().copied().fold(0.0, f64::max);
    println!("\n| Switchover | Median | Longest |\n|---|--:|--:|");
    println!(
        "| A writer's pause | {:.0} ms | {longest:.0} ms |",
        median(pauses)
    );
    Ok(())
}

/// Starts three coordinators, whose files end with the `[[groups]]` tables in `layout`.
pub fn start_coordinators(layout: &str) -> Result<Vec<Server>> {
    let ports = Ports::reserve(3)?;
    let address = |id: u16| format!("127.0.0.1:{}", ports.first.port() + id - 1);
    let peers = Vec::from_iter((1..=3).map(|id| format!("{id}@{}", address(id))));
    let start = |id| {
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let listen = address(id);
        let head =
            format!("id = {id}\nlisten = '{listen}'\ndata_dir = 'data'\npeers = {peers:?}\n");
        std::fs::write(&file, head + layout)?;
        Server::start(
            RUVIO,
            ["coordinator", "--config", &file.path().to_string_lossy()],
        )
    };
    (1..=3).map(start).collect()
}

impl Group {
    fn managed() -> Result<Self> {
        let flags = "--address 127.0.0.1:0 --durability everysec --replication-role managed";
        let start = |_| Server::start(RUVIO, flags.split(' '));
        let members: Vec<_> = (0..MEMBERS).map(start).collect::<Result<_>>()?;
        let listed = Vec::from_iter(
            members
                .iter()
                .map(|it| format!("{{ address = '{}' }}", it.address())),
        );
        let layout = format!(
            "[[groups]]\nname = 'main'\nmembers = [{}]\n",
            listed.join(", ")
        );
        let group = Self {
            coordinators: start_coordinators(&layout)?,
            members,
        };
        group.await_health().map(|()| group)
    }

    /// A peer's replicas sync each write, and its primary does not.
    fn of_peer(peer: &Contender) -> Result<Self> {
        let primary = peer.start(Durability::Everysec)?;
        let mut client = primary.connect()?;
        call(&mut client, "CONFIG SET repl-diskless-sync-delay 0")?;
        let mut members = vec![primary];
        while members.len() < MEMBERS {
            let replica = peer.start(Durability::Always)?;
            follow(&replica, &members[0], "", || Ok(()))?;
            members.push(replica);
        }
        pipeline(&mut client, &["SET a 1".into(), "WAITAOF 0 2 0".into()])?;
        Ok(Self {
            members,
            coordinators: Vec::new(),
        })
    }

    fn await_health(&self) -> Result<()> {
        for coordinator in &self.coordinators {
            let mut client = coordinator.connect()?;
            poll("the group", || {
                let info = call(&mut client, "INFO")?;
                Ok(info
                    .text()
                    .is_some_and(|text| text.contains("state=ok"))
                    .then_some(()))
            })?;
        }
        Ok(())
    }

    /// Hands the role of member `from` to the next member. Returns the longest time between two
    /// replies to a writer that asks a coordinator for the primary after each error.
    fn switchover_pause_ms(&self, from: usize) -> Result<f64> {
        self.await_health()?;
        let target = &self.members[(from + 1) % MEMBERS];
        let mut operator = self.coordinators[0].connect()?;
        let mut sentinel = self.coordinators[1].connect()?;
        let mut client = self.members[from].connect()?;
        call(&mut client, "INCR pause")?;
        std::thread::scope(|scope| {
            let order = format!("COORDINATOR FAILOVER main TO {}", target.address());
            let switchover = scope.spawn(move || call(&mut operator, &order));
            let start = Instant::now();
            let mut last_reply = start;
            let mut longest = Duration::ZERO;
            while start.elapsed() < SWITCHOVER_TIMEOUT && call(&mut client, "INCR pause").is_ok() {
                longest = longest.max(std::mem::replace(&mut last_reply, Instant::now()).elapsed());
            }
            let port = Reply::Bulk(target.address().port().to_string().into());
            poll("the new primary", || {
                let named = call(&mut sentinel, "SENTINEL get-master-addr-by-name main")?;
                let is_named = matches!(named, Reply::Array(address) if address.contains(&port));
                Ok((is_named && call(&mut target.connect()?, "INCR pause").is_ok()).then_some(()))
            })?;
            longest = longest.max(last_reply.elapsed());
            switchover.join().expect("the thread does not panic")?;
            Ok(longest.as_secs_f64() * 1000.0)
        })
    }
}

/// Returns the rate of `SET` with one in flight for each client. With `waits`, each goes out in one
/// packet with a `WAITAOF` for one replica.
fn write_rate(primary: &Server, waits: bool, time: Duration) -> Result<f64> {
    let value = "x".repeat(VALUE_BYTES);
    // The reply to `WAITAOF` counts one replica or both, in the same number of bytes.
    let (wait, reply) = if waits {
        ("WAITAOF 0 1 0\r\n", "+OK\r\n*2\r\n:0\r\n:1\r\n")
    } else {
        ("", "+OK\r\n")
    };
    let request = || {
        format!(
            "SET key:{:012} {value}\r\n{wait}",
            fastrand::usize(..RANDOM_KEYS)
        )
    };
    let connect = |_| {
        let stream = TcpStream::connect(primary.address())?;
        stream.set_nodelay(true)?;
        (&stream).write_all(request().as_bytes()).map(|()| stream)
    };
    let clients: Vec<_> = (0..CLIENTS).map(connect).collect::<Result<_>>()?;
    let mut polled = Vec::from_iter(
        clients
            .iter()
            .map(|client| PollFd::new(client, PollFlags::IN)),
    );
    let start = Instant::now();
    let mut received = [0; CLIENTS];
    let mut count = 0;
    while start.elapsed() < time {
        rustix::event::poll(&mut polled, None)?;
        for index in (0..CLIENTS).filter(|index| !polled[*index].revents().is_empty()) {
            let mut client = &clients[index];
            let mut bytes = [0; 128];
            let len = client.read(&mut bytes)?;
            if len == 0 || bytes[..len].contains(&b'-') {
                return Err(Error::other(bytes[..len].escape_ascii().to_string()));
            }
            received[index] = (received[index] + len) % reply.len();
            if received[index] == 0 {
                client.write_all(request().as_bytes())?;
                count += 1;
            }
        }
    }
    Ok(count as f64 / time.as_secs_f64())
}

fn read_rate(server: &Server, keys: &[String], has_writer: bool, time: Duration) -> Result<f64> {
    const WRITE_INTERVAL: Duration = Duration::from_millis(2);
    let mut load = KeyedLoad::new(server, Command::Get, &[keys])?;
    let mut writer = server.connect()?;
    let stop = &AtomicBool::new(!has_writer);
    std::thread::scope(|scope| {
        let writing = scope.spawn(move || {
            let mut next = Instant::now();
            while !stop.load(Relaxed) {
                call(&mut writer, "INCR other")?;
                next += WRITE_INTERVAL;
                std::thread::sleep(next.saturating_duration_since(Instant::now()));
            }
            Result::Ok(())
        });
        let count = load.run_for(time);
        stop.store(true, Relaxed);
        writing.join().expect("the thread does not panic")?;
        Ok(count? / time.as_secs_f64())
    })
}
