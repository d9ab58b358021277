//! This table shows whether memory and disk use stay flat under overwrites and deletes.

use std::io::Result;
use std::time::{Duration, Instant};

use crate::contender::{Contender, Durability};
use crate::lines::{memory_field, pipeline};
use crate::usage::{anonymous_bytes, stored_bytes};

pub const NAME: &str = "churn";
const MINUTES: usize = 10;
const KEYS: usize = 500_000;
/// A value's length is drawn evenly from the doublings between these powers of two.
const VALUE_BITS: std::ops::Range<u32> = 4..12;

pub fn print_table(_rounds: usize, scale: f64) -> Result<()> {
    let server = Contender::ruvio().start(Durability::Everysec)?;
    let client = &mut server.connect()?;
    let files = server.dir().join("data/shard-0");
    let mut rng = fastrand::Rng::with_seed(1);
    let text = String::from_iter((0..1 << 20).map(|_| rng.alphanumeric()));
    let mut command = |_| {
        let key = rng.usize(..(KEYS as f64 * scale) as usize);
        let shortest = 1 << rng.u32(VALUE_BITS);
        let value = &text[rng.usize(..text.len() / 2)..][..rng.usize(shortest..2 * shortest)];
        match rng.u32(..5) {
            0 => format!("DEL key:{key}"),
            _ => format!("SET key:{key} {value}"),
        }
    };
    println!("\n| Minute | Million writes | Data, MB | Peak memory, MB | Peak disk, MB |");
    println!("|--:|--:|--:|--:|--:|");
    for minute in 1..=MINUTES {
        let start = Instant::now();
        let mut writes = 0;
        let mut memory = 0.0_f64;
        let mut disk = 0;
        while start.elapsed() < Duration::from_secs_f64(60.0 * scale) {
            for _ in 0..200 {
                writes += pipeline(client, &Vec::from_iter((0..100).map(&mut command)))?.len();
            }
            memory = memory.max(anonymous_bytes(&server)?);
            disk = disk.max(stored_bytes(&files)?);
        }
        let data = memory_field(client, "used_memory_dataset")?;
        let [writes, data, memory, disk] =
            [writes as f64, data as f64, memory, disk as f64].map(|figure| figure / 1e6);
        println!("| {minute} | {writes:.1} | {data:.0} | {memory:.0} | {disk:.0} |");
    }
    Ok(())
}
