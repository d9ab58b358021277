//! Whether ten times the keys cost more for each.

use std::io::Result;

use crate::contender::{Contender, Durability};
use crate::load::{Load, SETS};
use crate::measure::{RUN_SECONDS, fill, restart_seconds, settle, throughput};
use crate::report::median;
use crate::rows::{GET, MANY_KEYS, SET};
use crate::usage::anonymous_bytes;

pub const NAME: &str = "size";
const GETS: Load = Load {
    command: GET,
    ..SETS
};

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let few = (MANY_KEYS as f64 * scale) as usize;
    let (small, large) = (
        measure(few, rounds, scale)?,
        measure(10 * few, rounds, scale)?,
    );
    println!("\n| `everysec` | {few} keys | {} keys | Ratio |", 10 * few);
    println!("|---|--:|--:|--:|");
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!(
            "| {name} | {small:.0} | {large:.0} | {:.2}× |",
            large / small
        );
    }
    Ok(())
}

fn measure(keys: usize, rounds: usize, scale: f64) -> Result<[(&'static str, f64); 4]> {
    let mut server = Contender::ruvio().start(Durability::Everysec)?;
    let empty_bytes = anonymous_bytes(&server)?;
    fill(&server, SET, keys)?;
    settle(&server)?;
    let bytes = (anonymous_bytes(&server)? - empty_bytes) / keys as f64;
    let restarts = (0..rounds).map(|_| restart_seconds(&mut server, keys));
    let restart = median(restarts.collect::<Result<_>>()?) * 1e9 / keys as f64;
    settle(&server)?;
    let nanos = |load| -> Result<f64> {
        let run = |_| Ok(1e9 / throughput(&server, load, keys, RUN_SECONDS * scale)?[0]);
        Ok(median((0..rounds).map(run).collect::<Result<_>>()?))
    };
    Ok([
        ("ns for a `GET c50 p16`", nanos(&GETS)?),
        ("ns for a `SET c50 p16`", nanos(&SETS)?),
        ("Bytes for a key", bytes),
        ("ns of a restart for a key", restart),
    ])
}
