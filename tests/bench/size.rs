//! This table shows whether the cost per key rises when there are ten times as many keys.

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
    let small = measure(few, rounds, scale)?;
    let large = measure(10 * few, rounds, scale)?;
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

fn measure(keys: usize, rounds: usize, scale: f64) -> Result<[(&'static str, f64); 6]> {
    let mut server = Contender::ruvio().start(Durability::Everysec)?;
    let empty_bytes = anonymous_bytes(&server)?;
    fill(&server, SET, keys)?;
    settle(&server)?;
    let bytes = (anonymous_bytes(&server)? - empty_bytes) / keys as f64;
    let restarts = (0..rounds).map(|_| restart_seconds(&mut server, keys));
    let restart = median(restarts.collect::<Result<_>>()?) * 1e9 / keys as f64;
    settle(&server)?;
    let nanos = |load| -> Result<[f64; 2]> {
        let run = |_| throughput(&server, load, keys, RUN_SECONDS * scale);
        let runs: Vec<_> = (0..rounds).map(run).collect::<Result<_>>()?;
        let [rate, cpu] =
            [0, 1].map(|index| median(runs.iter().map(|figures| figures[index]).collect()));
        Ok([1e9 / rate, cpu])
    };
    let [get, get_cpu] = nanos(&GETS)?;
    let [set, set_cpu] = nanos(&SETS)?;
    Ok([
        ("ns for a `GET c50 p16`", get),
        ("ns of CPU for it", get_cpu),
        ("ns for a `SET c50 p16`", set),
        ("ns of CPU for it", set_cpu),
        ("Bytes for a key", bytes),
        ("ns of a restart for a key", restart),
    ])
}
