//! This table measures what shards cost: a migration's pause, forwarding, and CPU per command.

use std::io::{Error, Result};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::contender::RUVIO;
use crate::keyed_load::{Command, KeyedLoad};
use crate::lines::repeat;
use crate::report::median;
use crate::rows::{RANDOM_KEYS, VALUE_BYTES};
use crate::support::migration::move_slots;
use crate::support::server::Server;
use crate::usage::ServingThreads;

pub const NAME: &str = "shards";

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let count = (RANDOM_KEYS as f64 * scale).ceil() as usize;
    let keys = [0, 1].map(|shard| Vec::from_iter(keys_of(shard).take(count)));
    println!("\n| Two shards | Figure |\n|---|--:|");
    for durability in ["memory", "everysec", "always"] {
        let mut pauses = pauses_ms(&start(2, durability, &keys[..1])?, &keys[0], 3 * rounds)?;
        pauses.sort_by(f64::total_cmp);
        let longest = pauses[pauses.len() - 1];
        let median = median(pauses);
        println!(
            "| Pause in a migration of {count} keys, `{durability}` | {median:.2} ms, at most {longest:.2} |"
        );
    }
    println!("| One sync of the idle disk | {:.2} ms |", sync_ms()?);

    let both = keys.concat();
    let time = Duration::from_secs_f64(scale.min(1.0) / 4.0);
    for command in [Command::Set, Command::Get] {
        let name = command.name();
        let server = start(2, "everysec", &keys)?;
        let mut loads = [
            KeyedLoad::new(&server, command, &[&keys[0], &keys[1]])?,
            KeyedLoad::on_server_port(&server, command, &both)?,
        ];
        let rate = |index: usize| Ok(loads[index].run_for(time)? / time.as_secs_f64());
        let (ratio, [at_owners, _]) = compare(rounds, rate)?;
        println!(
            "| `{name}`s sent to their owners | {:.2} million/s |",
            at_owners / 1e6
        );
        println!("| `{name}`s sent to the server port, against that | {ratio:.2}× |");
        drop(server);

        let servers = [
            start(1, "everysec", &keys[..1])?,
            start(2, "everysec", &keys[..1])?,
        ];
        let load = |index: usize| KeyedLoad::new(&servers[index], command, &[&keys[0]]);
        let mut loads = [load(0)?, load(1)?];
        let (ratio, _) = compare(rounds, |index| {
            let before = ServingThreads::of(&servers[index])?.nanos()?;
            let requests = loads[index].run_for(time)?;
            Ok((ServingThreads::of(&servers[index])?.nanos()? - before) / requests)
        })?;
        println!("| CPU for a `{name}` at its owner, against one shard | {ratio:.2}× |");
    }
    Ok(())
}

/// Measures two things in turns. Returns the median ratio of the second to the first, and the
/// median of each.
fn compare(
    rounds: usize,
    mut measure: impl FnMut(usize) -> Result<f64>,
) -> Result<(f64, [f64; 2])> {
    let mut pairs = vec![[0.0; 2]; 15 * rounds];
    for (round, pair) in pairs.iter_mut().enumerate() {
        for index in [round % 2, 1 - round % 2] {
            pair[index] = measure(index)?;
        }
    }
    let of = |figure: fn(&[f64; 2]) -> f64| median(pairs.iter().map(figure).collect());
    Ok((
        of(|pair| pair[1] / pair[0]),
        [of(|pair| pair[0]), of(|pair| pair[1])],
    ))
}

pub fn keys_of(shard: u16) -> impl Iterator<Item = String> {
    let slot = |key: &str| crc16::State::<crc16::XMODEM>::calculate(key.as_bytes()) % 16384;
    let keys = (0..).map(|number: u64| format!("key:{number:012}"));
    keys.filter(move |key| slot(key) / 8192 == shard)
}

fn start(shards: usize, durability: &str, keys: &[Vec<String>]) -> Result<Server> {
    let flags = format!("--address 127.0.0.1:0 --shards {shards} --durability {durability}");
    let server = Server::start(RUVIO, flags.split(' '))?;
    let value = "x".repeat(VALUE_BYTES);
    for keys in keys {
        let set = |index: usize| format!("SET {} {value}", keys[index]);
        repeat(&mut server.connect()?, 0..keys.len(), set)?;
    }
    Ok(server)
}

/// Migrates all of `keys` back and forth while they are being written, and returns each pause.
fn pauses_ms(server: &Server, keys: &[String], migrations: usize) -> Result<Vec<f64>> {
    let mut load = KeyedLoad::new(server, Command::Set, &[keys])?;
    let mut client = server.connect()?;
    let mut pause_ms = move |to: usize| {
        let status = move_slots(&mut client, "0-8191", to as u16)?;
        status["freeze_ms"].parse().map_err(Error::other)
    };
    std::thread::scope(|scope| {
        let migrator =
            scope.spawn(move || (1..=migrations).map(|round| pause_ms(round % 2)).collect());
        while !migrator.is_finished() {
            load.run_for(Duration::from_millis(50))?;
        }
        migrator.join().expect("the thread does not panic")
    })
}

/// Returns the median time to write and sync 4 KiB over blocks that are already allocated.
fn sync_ms() -> Result<f64> {
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sync = |_| {
        let start = Instant::now();
        file.write_all_at(&[1; 4096], 0)?;
        file.sync_data()?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    Ok(median((0..200).map(sync).collect::<Result<_>>()?))
}
