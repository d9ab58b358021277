//! What is measured. A row's name starts with the word that picks its group.

use crate::contender::Durability::{self, Always, Everysec, Memory};
use crate::load::Load;

pub const VALUE_BYTES: usize = 64;
/// How many different numbers `__rand_int__` stands for.
pub const RANDOM_KEYS: usize = 1_000_000;

// A fill writes the keys that `key:__rand_int__` names.
pub const SET: &str = "SET key:__rand_int__ {value}";
const GET: &str = "GET key:__rand_int__";
const INCR: &str = "INCR counter:__rand_int__";
const HSET: &str = "HSET hash field:__rand_int__ {value}";
const LPUSH: &str = "LPUSH list {value}";
const SADD: &str = "SADD set member:__rand_int__";
const ZADD: &str = "ZADD zset __rand_int__ member:__rand_int__";

pub const ROWS: &[Row] = &[
    Row::throughput(Always, SET, 1, 1),
    Row::throughput(Always, SET, 50, 1),
    Row::throughput(Always, SET, 50, 16),
    Row::throughput(Everysec, SET, 50, 1),
    Row::throughput(Everysec, SET, 50, 16),
    Row::throughput(Everysec, GET, 50, 16).filled(RANDOM_KEYS),
    Row::throughput(Everysec, INCR, 50, 16),
    Row::throughput(Everysec, HSET, 50, 16),
    Row::throughput(Everysec, LPUSH, 50, 16),
    Row::throughput(Everysec, SADD, 50, 16),
    Row::throughput(Everysec, ZADD, 50, 16),
    Row::new(Everysec, Metric::Restart).filled(3_000_000),
    Row::new(Memory, Metric::Ram).filled(2_000_000),
];

pub struct Row {
    pub durability: Durability,
    /// How many string keys the server is given first.
    pub keys: usize,
    pub metric: Metric,
}

pub enum Metric {
    Throughput(Load),
    /// The time from SIGKILL until a new process has answered with the right number of keys.
    Restart,
    /// The process's anonymous memory, divided by the number of keys.
    Ram,
}

impl Row {
    const fn new(durability: Durability, metric: Metric) -> Self {
        Self {
            durability,
            keys: 0,
            metric,
        }
    }

    const fn throughput(
        durability: Durability,
        command: &'static str,
        clients: usize,
        pipeline: usize,
    ) -> Self {
        let load = Load {
            command,
            clients,
            pipeline,
        };
        Self::new(durability, Metric::Throughput(load))
    }

    const fn filled(self, keys: usize) -> Self {
        Self { keys, ..self }
    }

    pub fn name(&self) -> String {
        match &self.metric {
            Metric::Throughput(load) => format!("{} {load}", self.durability.name()),
            Metric::Restart => "restart".into(),
            Metric::Ram => "ram string".into(),
        }
    }
}

impl Metric {
    pub fn unit(&self) -> &'static str {
        match self {
            Self::Throughput(_) => "requests/s",
            Self::Restart => "ms",
            Self::Ram => "bytes/key",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn lead(&self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::Throughput(_) => ours / theirs,
            Self::Restart | Self::Ram => theirs / ours,
        }
    }
}
