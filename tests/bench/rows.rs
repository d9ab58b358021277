//! The main table has these rows. A row's name starts with the word that selects its group.

use crate::contender::Durability::{self, Always, Everysec, Memory};
use crate::load::Load;

pub const VALUE_BYTES: usize = 64;
/// How many different numbers `__rand_int__` stands for.
pub const RANDOM_KEYS: usize = 1_000_000;
/// The checkpoint and restart rows use this many keys.
pub const MANY_KEYS: usize = 3_000_000;

pub const SET: &str = "SET key:__rand_int__ {value}";
pub const GET: &str = "GET key:__rand_int__";
const SET_EX: &str = "SET key:__rand_int__ {value} EX 600";
const INCR: &str = "INCR counter:__rand_int__";
const HSET: &str = "HSET hash:__rand_int__ field {value}";
const HSET_IN_ONE: &str = "HSET hash field:__rand_int__ {value}";
const HSET_OF_8: &str = "HSET user:__rand_int__ field0 value-0000 field1 value-0001 \
    field2 value-0002 field3 value-0003 field4 value-0004 field5 value-0005 \
    field6 value-0006 field7 value-0007";
const LPUSH: &str = "LPUSH list {value}";
const SADD: &str = "SADD set member:__rand_int__";
const ZADD: &str = "ZADD zset __rand_int__ member:__rand_int__";
const XADD: &str = "XADD stream * field {value}";

pub const ROWS: &[Row] = &[
    Row::throughput("always SET c1 p1", Always, SET, 1, 1),
    Row::throughput("always SET c50 p1", Always, SET, 50, 1),
    Row::throughput("always SET c50 p16", Always, SET, 50, 16),
    Row::new(
        "always GET beside writers",
        Always,
        Metric::ReadsBesideWriters,
    ),
    Row::throughput("everysec SET c50 p1", Everysec, SET, 50, 1),
    Row::pipelined("everysec SET c50 p16", SET),
    Row::pipelined("everysec GET c50 p16", GET).filled(SET, RANDOM_KEYS),
    Row::pipelined("everysec INCR c50 p16", INCR),
    Row::pipelined("everysec SET EX c50 p16", SET_EX),
    Row::pipelined("everysec HSET c50 p16", HSET),
    Row::pipelined("everysec HSET in one key c50 p16", HSET_IN_ONE),
    Row::pipelined("everysec LPUSH c50 p16", LPUSH),
    Row::pipelined("everysec SADD c50 p16", SADD),
    Row::pipelined("everysec ZADD c50 p16", ZADD),
    Row::pipelined("everysec XADD c50 p16", XADD),
    Row::throughput("unlogged SET c50 p16", Memory, SET, 50, 16),
    Row::new("ram string", Memory, Metric::Ram).filled(SET, 2_000_000),
    Row::new("ram string with ttl", Memory, Metric::Ram).filled(SET_EX, 2_000_000),
    Row::new("ram hash of 8", Memory, Metric::Ram).filled(HSET_OF_8, 500_000),
    Row::new("ram zset member", Memory, Metric::Ram).filled(ZADD, 1_000_000),
    Row::new("checkpoint", Everysec, Metric::Checkpoint).filled(SET, MANY_KEYS),
    Row::new("restart", Everysec, Metric::Restart).filled(SET, MANY_KEYS),
];

/// A row is one measurement, which is made on every contender.
pub struct Row {
    pub name: &'static str,
    pub durability: Durability,
    /// A command that runs first, and for how many numbers.
    pub fill: (&'static str, usize),
    pub metric: Metric,
}

/// A metric is what a row measures.
pub enum Metric {
    Throughput(Load),
    /// The read rate of one client, on keys that eight writers leave alone.
    ReadsBesideWriters,
    /// The growth of the process's anonymous memory, for each command of the fill.
    Ram,
    /// The longest wait and the peak of memory in a checkpoint, while keys are being overwritten.
    Checkpoint,
    /// The time from SIGKILL until a new process has answered with the right number of keys.
    Restart,
}

impl Row {
    const fn new(name: &'static str, durability: Durability, metric: Metric) -> Self {
        Self {
            name,
            durability,
            fill: ("", 0),
            metric,
        }
    }

    const fn throughput(
        name: &'static str,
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
        Self::new(name, durability, Metric::Throughput(load))
    }

    const fn pipelined(name: &'static str, command: &'static str) -> Self {
        Self::throughput(name, Everysec, command, 50, 16)
    }

    const fn filled(self, command: &'static str, count: usize) -> Self {
        let fill = (command, count);
        Self { fill, ..self }
    }
}

impl Metric {
    /// Returns the unit of each of the metric's figures.
    pub fn units(&self) -> &'static [&'static str] {
        match self {
            Self::Throughput(_) => &["requests/s", "CPU ns/request"],
            Self::ReadsBesideWriters => &["requests/s"],
            Self::Ram => &["bytes each"],
            Self::Checkpoint => &["longest wait, µs", "peak memory, % of steady"],
            Self::Restart => &["ms"],
        }
    }
}
