//! These tests run the building blocks with fifty clients and repeated kills, and run their example
//! tour.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::time::{SystemTime, UNIX_EPOCH};

use super::*;

const KILLS: usize = 4;
const ACCOUNTS: &str = "a0 a1 a2 a3 a4";
/// This TTL is longer than the test, so that nothing expires.
const TTL_MS: u64 = 3_600_000;

struct World {
    /// The server's address, and the number of kills so far.
    server: RwLock<(SocketAddr, usize)>,
    is_over: AtomicBool,
    steps: AtomicU64,
    /// The key and token of each lease or permit that a client knows it holds.
    inside: Mutex<Vec<(String, i64)>>,
    /// The events so far, each of which must happen only once.
    happened: Mutex<HashSet<String>>,
}

struct Worker<'w> {
    world: &'w World,
    connection: Option<(Client, usize)>,
}

fn now_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as u64
}

fn items(reply: &Reply) -> &[Reply] {
    match reply {
        Reply::Array(items) => items,
        _ => &[],
    }
}

impl World {
    fn happens(&self, event: String) {
        assert!(
            self.happened.lock().unwrap().insert(event.clone()),
            "twice: {event}"
        );
    }

    fn count(&self, start: &str) -> usize {
        self.happened
            .lock()
            .unwrap()
            .iter()
            .filter(|event| event.starts_with(start))
            .count()
    }
}

impl Worker<'_> {
    /// Returns the reply, or `None` if the outcome is unknown.
    fn ask(&mut self, command: &str) -> Option<Reply> {
        if self.connection.is_none() {
            // The lock prevents a kill between reading the address and connecting to it.
            let server = self.world.server.read().unwrap();
            self.connection = Some((Client::connect(server.0).unwrap(), server.1));
        }
        let reply = ask(&mut self.connection.as_mut()?.0, command);
        assert!(
            !matches!(reply, Ok(Reply::Error(_))),
            "{command}: {reply:?}"
        );
        reply.inspect_err(|_| self.connection = None).ok()
    }

    fn hold(&mut self, key: String, command: &str, places: usize) -> Option<()> {
        let Reply::Integer(token) = self.ask(command)? else {
            return None;
        };
        self.world.happens(format!("token {places} {token}"));
        let mut inside = self.world.inside.lock().unwrap();
        inside.push((key.clone(), token));
        assert!(
            inside.iter().filter(|place| place.0 == key).count() <= places,
            "{inside:?}"
        );
        drop(inside);
        // A grant that was acknowledged outlives any kill.
        for _ in 0..3 {
            let renewed =
                std::iter::repeat_with(|| self.ask(&format!("RENEW {key} {token} {TTL_MS}")));
            assert_eq!(renewed.flatten().next(), Some(Reply::Integer(1)));
        }
        self.world
            .inside
            .lock()
            .unwrap()
            .retain(|place| place.1 != token);
        while self.ask(&format!("RELEASE {key} {token}")).is_none() {}
        Some(())
    }

    fn read_group(&mut self, group: u8) -> Option<()> {
        let reply = self.ask(&format!(
            "XREADGROUP GROUP {group} c COUNT 9 STREAMS delayed >"
        ))?;
        for entry in items(&items(items(&reply).first()?)[1]) {
            let id = items(entry)[0].text()?;
            let due = items(&items(entry)[1])[1].text()?;
            assert!(now_ms() >= due.parse::<u64>().unwrap(), "{id} is early");
            self.world.happens(format!("delivered {group} {id}"));
        }
        Some(())
    }

    fn step(&mut self) -> Option<()> {
        let round = self.world.steps.fetch_add(1, SeqCst) / 60;
        // A grant stays held if a kill loses its reply, so each run of the server also has keys of
        // its own.
        let life = self
            .world
            .server
            .read()
            .unwrap()
            .1
            .saturating_sub(fastrand::usize(..2));
        match fastrand::u8(..7) {
            0 => self.hold(format!("l{life}"), &format!("LEASE l{life} {TTL_MS}"), 1)?,
            1 => self.hold(
                format!("s{life}"),
                &format!("SEMAPHORE s{life} 3 {TTL_MS}"),
                3,
            )?,
            2 => {
                let from = fastrand::u8(..5);
                let step = fastrand::u8(1..5);
                self.ask(&format!(
                    "TRANSFER a{from} a{} {}",
                    (from + step) % 5,
                    fastrand::u8(1..99)
                ))?;
            }
            3 => {
                if items(&self.ask(&format!("IDEM i{round} BEGIN f o {TTL_MS}"))?)[0]
                    == Reply::bulk("acquired")
                {
                    self.world.happens(format!("acquired {round}"));
                }
            }
            4 => {
                let reply = self.ask(&format!("FILLGET f{round} {TTL_MS}"))?;
                let token = items(&reply)[1]
                    .text()
                    .filter(|_| items(&reply)[0] == Reply::bulk("FILL"))?;
                // Claims are not stored, so each run of the server can grant one.
                self.world
                    .happens(format!("claimed {round} {}", self.connection.as_ref()?.1));
                if self.ask(&format!("FILLSET f{round} v {TTL_MS} {token}"))? == Reply::Integer(1) {
                    self.world.happens(format!("filled {round}"));
                }
            }
            5 => {
                let delay = fastrand::u64(..200);
                let id = self.ask(&format!(
                    "XADD delayed DELAY {delay} * due {}",
                    now_ms() + delay
                ))?;
                self.world.happens(format!("added {}", id.text()?));
            }
            _ => self.read_group(fastrand::u8(..2))?,
        }
        Some(())
    }
}

#[test]
fn the_promises_hold_with_fifty_clients_and_kills() -> Result<()> {
    let mut server = start("--durability always")?;
    for setup in [
        "MSET a0 100 a1 100 a2 100 a3 100 a4 100",
        "XGROUP CREATE delayed 0 0 MKSTREAM",
        "XGROUP CREATE delayed 1 0",
    ] {
        assert_eq!(ask(&mut server.connect()?, setup)?, Reply::ok());
    }
    let world = &World {
        server: RwLock::new((server.address(), 0)),
        is_over: false.into(),
        steps: 0.into(),
        inside: Default::default(),
        happened: Default::default(),
    };
    let worker = || Worker {
        world,
        connection: None,
    };
    std::thread::scope(|scope| {
        for _ in 0..50 {
            scope.spawn(|| {
                let mut worker = worker();
                while !world.is_over.load(SeqCst) {
                    worker.step();
                }
            });
        }
        let lives = (1..=KILLS).try_for_each(|kills| {
            let goal = world.steps.load(SeqCst) + 2000;
            poll("more steps", || {
                Ok((world.steps.load(SeqCst) > goal).then_some(()))
            })?;
            let mut current = world.server.write().unwrap();
            server.restart()?;
            *current = (server.address(), kills);
            Ok::<_, std::io::Error>(())
        });
        world.is_over.store(true, SeqCst);
        lives
    })?;

    let mut last = worker();
    let balances = last.ask(&format!("MGET {ACCOUNTS}")).unwrap();
    let balances = items(&balances)
        .iter()
        .map(|balance| balance.text().unwrap().parse::<u32>().unwrap());
    assert_eq!(balances.sum::<u32>(), 500);
    let len = last.ask("XLEN delayed").unwrap();
    assert!(matches!(len, Reply::Integer(len) if len as usize >= world.count("added")));
    for group in 0..2 {
        // Nothing is acknowledged, so a delivery whose reply was lost is pending too.
        poll("each entry to be delivered", || {
            last.read_group(group);
            let pending = last.ask(&format!("XPENDING delayed {group}")).unwrap();
            Ok((items(&pending)[0] == len).then_some(()))
        })?;
    }
    for kind in ["token 1", "token 3", "acquired", "filled", "delivered"] {
        assert!(world.count(kind) > KILLS, "too few of {kind}");
    }
    Ok(())
}

#[test]
#[ignore = "needs python3 on PATH"]
fn the_tour_runs_with_a_log_and_without() -> Result<()> {
    let tour = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/examples/09_building_blocks_tour.py"
    );
    for (durability, ending) in [
        ("everysec", " other tour:"),
        ("memory", "needs a write-ahead log"),
    ] {
        let server = start(&format!("--durability {durability}"))?;
        let port = server.address().port().to_string();
        let mut python = std::process::Command::new("python3");
        let output = python
            .env_remove("RUVIO_REQUIREPASS")
            .args([tour, "--host", "127.0.0.1", "--port", &port])
            .output()?;
        let shown = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success(),
            "{shown}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        assert!(
            shown
                .split_once("The change stream")
                .unwrap()
                .1
                .contains(ending),
            "{shown}"
        );
        assert_eq!(ask(&mut server.connect()?, "DBSIZE")?, Reply::Integer(0));
    }
    Ok(())
}
