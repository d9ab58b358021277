//! This table compares the hit rates of caches that hold equally many keys, under a skewed load.

use std::io::Result;
use std::time::{Duration, Instant};

use crate::contender::{Contender, Durability};
use crate::lines::{call, count, memory_field, pipeline, repeat};
use crate::rows::VALUE_BYTES;
use crate::support::client::{Client, Reply};
use crate::support::server::Server;

pub const NAME: &str = "eviction";
const POLICIES: [&str; 2] = ["allkeys-lru", "allkeys-lfu"];
const KEYS: f64 = 1e6;
const KEYS_PER_CACHED_KEY: usize = 10;
const EXPONENT: f64 = 0.99;
const SEED: u64 = 1;
/// The servers keep the time of a use in whole seconds. At this rate an unused key stays for about
/// ten seconds.
const GETS_PER_SECOND: f64 = 40_000.0;
const GETS_PER_BATCH: usize = 200;
const WARM_UP_SECONDS: f64 = 25.0;
const COUNTED_SECONDS: f64 = 25.0;
/// A peer needs this long to finish growing its hash table and to free the old table.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// The load is seeded and long, so one round is enough.
pub fn print_table(_rounds: usize, scale: f64) -> Result<()> {
    let contenders = Contender::all()?;
    let keys = (KEYS * scale) as usize;
    let heads = contenders
        .iter()
        .map(|each| format!(" {}: hits | Keys |", each.name));
    let heads = String::from_iter(heads);
    println!("\n| Zipf {EXPONENT} over {keys} keys | `GET`s/s |{heads}");
    println!("|---|--:|{}", "--:|--:|".repeat(contenders.len()));
    for policy in POLICIES {
        let caches = contenders
            .iter()
            .map(|each| Cache::start(each, policy, keys));
        let mut caches = caches.collect::<Result<Vec<_>>>()?;
        let mut zipf = Zipf::new(keys);
        run(&mut caches, &mut zipf, WARM_UP_SECONDS * scale)?;
        let start = Instant::now();
        let (gets, hits) = run(&mut caches, &mut zipf, COUNTED_SECONDS * scale)?;
        let pace = gets as f64 / start.elapsed().as_secs_f64();
        let mut cells = String::new();
        for (cache, hits) in caches.iter_mut().zip(hits) {
            let percent = 100.0 * hits as f64 / gets as f64;
            cells += &format!(" {percent:.2}% | {} |", count(&mut cache.client, "DBSIZE")?);
        }
        println!("| `{policy}` | {pace:.0} |{cells}");
    }
    Ok(())
}

/// Returns the number of `GET`s, and each cache's hits. Every batch goes to all the caches, so
/// they see the same rate even if one cannot keep up.
fn run(caches: &mut [Cache], zipf: &mut Zipf, seconds: f64) -> Result<(usize, Vec<usize>)> {
    let start = Instant::now();
    let mut gets = 0;
    let mut hits = vec![0; caches.len()];
    while (gets as f64) < seconds * GETS_PER_SECOND {
        let ranks = Vec::from_iter((0..GETS_PER_BATCH).map(|_| zipf.draw()));
        for (cache, hits) in caches.iter_mut().zip(&mut hits) {
            *hits += cache.look_up(&ranks)?;
        }
        gets += ranks.len();
        let due = Duration::from_secs_f64(gets as f64 / GETS_PER_SECOND);
        std::thread::sleep(due.saturating_sub(start.elapsed()));
    }
    Ok((gets, hits))
}

struct Cache {
    client: Client,
    _server: Server,
}

impl Cache {
    /// A key's size differs between servers, so each server's budget is what its own fill takes.
    fn start(contender: &Contender, policy: &str, keys: usize) -> Result<Self> {
        let server = contender.start(Durability::Memory)?;
        let mut client = server.connect()?;
        call(
            &mut client,
            &format!("CONFIG SET maxmemory-policy {policy}"),
        )?;
        repeat(&mut client, 0..keys / KEYS_PER_CACHED_KEY, |number| {
            set(number * KEYS_PER_CACHED_KEY)
        })?;
        std::thread::sleep(SETTLING_TIME);
        let budget = memory_field(&mut client, contender.charged_field())?;
        call(&mut client, &format!("CONFIG SET maxmemory {budget}"))?;
        Ok(Self {
            client,
            _server: server,
        })
    }

    /// Counts the hits, and sets the keys that are missing.
    fn look_up(&mut self, ranks: &[usize]) -> Result<usize> {
        let gets = Vec::from_iter(ranks.iter().map(|rank| format!("GET key:{rank:012}")));
        let replies = pipeline(&mut self.client, &gets)?;
        let misses = ranks
            .iter()
            .zip(replies)
            .filter(|(_, reply)| *reply == Reply::Null);
        let sets = Vec::from_iter(misses.map(|(&rank, _)| set(rank)));
        pipeline(&mut self.client, &sets)?;
        Ok(ranks.len() - sets.len())
    }
}

fn set(rank: usize) -> String {
    format!("SET key:{rank:012} {}", "x".repeat(VALUE_BYTES))
}

struct Zipf {
    /// For each rank, the sum of the weights up to it.
    sums: Vec<f64>,
    rng: fastrand::Rng,
}

impl Zipf {
    fn new(keys: usize) -> Self {
        let sums = (1..=keys).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-EXPONENT);
            Some(*sum)
        });
        Self {
            sums: sums.collect(),
            rng: fastrand::Rng::with_seed(SEED),
        }
    }

    fn draw(&mut self) -> usize {
        let point = self.rng.f64() * self.sums[self.sums.len() - 1];
        self.sums.partition_point(|&sum| sum < point)
    }
}
