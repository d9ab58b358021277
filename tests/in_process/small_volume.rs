//! A server runs on a volume that it can fill. Sizes are a thousandth of the defaults, and values
//! do not compress.

use std::path::Path;

use super::conversation::{render, words};
use super::rig::{JobKind, Rig, config};
use super::sim_disk::SimDisk;
use crate::clock::TestClock;
use crate::config::{Config, Durability};
use crate::resp::OwnedRequest;
use crate::shard::Outcome;

pub const SEGMENT_BYTES: usize = 64 << 10;
/// This stands for the 512 MiB that the manual allows for each shard.
pub const ALLOWANCE_BYTES: usize = 8 * SEGMENT_BYTES;
pub const VALUE_BYTES: usize = 2000;
pub const FILLER: &str = "/srv/filler";

/// This server has a volume of its own. Its checkpoints run only when a request waits for one.
pub struct Server {
    pub rigs: Vec<Rig>,
    pub rng: fastrand::Rng,
}

impl Server {
    pub fn on_volume(capacity: usize, shards: usize) -> Self {
        let disk = SimDisk::default();
        disk.state().faults.capacity = Some(capacity);
        let config = Config {
            shards,
            wal_segment_bytes: SEGMENT_BYTES as u64,
            cdc_retain_bytes: 4 * SEGMENT_BYTES as u64,
            ..config(Durability::Always)
        };
        Self {
            rigs: Rig::open_all(&config, &disk, &TestClock::new()).unwrap(),
            rng: fastrand::Rng::with_seed(1),
        }
    }

    pub fn disk(&self) -> SimDisk {
        self.rigs[0].disk.clone()
    }

    pub fn restart_on(&mut self, disk: SimDisk) {
        let config = self.rigs[0].shard.config().clone();
        let clock = &self.rigs[0].clock;
        let rigs = Rig::open_all(&config, &disk, clock).unwrap();
        let digests = |rigs: &[Rig]| Vec::from_iter(rigs.iter().map(Rig::digest));
        assert_eq!(digests(&rigs), digests(&self.rigs));
        self.rigs = rigs;
    }

    pub fn kill_and_restart(&mut self) {
        self.restart_on(self.disk().after_kill());
    }

    pub fn run_jobs(&mut self, kinds: &[JobKind]) {
        for rig in &mut self.rigs {
            rig.end_iteration();
            while kinds.iter().any(|kind| rig.run(*kind)) {
                rig.end_iteration();
            }
        }
    }

    pub fn pass_a_second(&mut self) {
        for _ in 0..4 {
            self.rigs[0].clock.advance_ms(250);
            self.run_jobs(&[JobKind::Sync, JobKind::Segment, JobKind::Checkpoint]);
        }
    }

    pub fn call(&mut self, shard: usize, request: OwnedRequest) -> String {
        let mut session = self.rigs[shard].connect();
        for attempt in 0.. {
            let outcome = self.rigs[shard].execute(&mut session, request.borrow());
            self.run_jobs(&[JobKind::Sync, JobKind::Segment]);
            self.rigs[0].clock.advance_ms(5);
            if outcome == Outcome::Done {
                break;
            }
            if attempt > 10 {
                self.run_jobs(&[JobKind::Checkpoint]);
            }
            assert!(attempt < 1000, "the request waits for ever");
        }
        let reply = render(session.reply.bytes());
        self.rigs[shard].shard.close_session(session);
        reply
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.call(0, words(command))
    }

    pub fn set_on(&mut self, shard: usize, number: usize) -> String {
        let mut value = vec![0; VALUE_BYTES];
        self.rng.fill(&mut value);
        let key = key(shard, number);
        self.call(
            shard,
            [b"SET", key.as_bytes(), &value].into_iter().collect(),
        )
    }

    pub fn set(&mut self, number: usize) -> String {
        self.set_on(0, number)
    }

    /// Overwrites `keys` keys of a shard with this many bytes in all.
    pub fn overwrite(&mut self, shard: usize, keys: usize, bytes: usize) {
        for count in 0..bytes / VALUE_BYTES {
            let reply = self.set_on(shard, count % keys);
            assert_eq!(reply, "OK", "write {count}");
        }
    }

    /// Adds keys until one is refused, and returns how many were added.
    pub fn fill_with_data(&mut self) -> usize {
        let refused = (0..).find(|number| self.set(*number) != "OK").unwrap();
        assert!(self.set(refused).starts_with("-MISCONF"));
        assert_eq!(self.rigs[0].info("ruvio_persistence_state"), "error");
        refused
    }

    /// Takes every free byte of the volume, as another program might.
    pub fn fill_from_outside(&self) {
        let disk = self.disk();
        let (capacity, used) = {
            let state = disk.state();
            (state.faults.capacity.unwrap(), state.used_bytes())
        };
        disk.edit(Path::new(FILLER), |bytes| {
            bytes.resize(bytes.len() + capacity - used, 0)
        });
    }

    pub fn own_bytes(&self) -> usize {
        let disk = self.disk();
        let filler = disk.files().get(Path::new(FILLER)).map_or(0, Vec::len);
        disk.state().used_bytes() - filler
    }

    pub fn retained_after(&self) -> u64 {
        let dir = self.rigs[0].shard.log().data_dir().unwrap();
        dir.files(0).retained_after
    }

    pub fn consumer_state(&mut self, name: &str) -> String {
        let list = self.ask("CHANGES CONSUMER LIST");
        let entry = list.split(&format!("\"{name}\"")).nth(1).unwrap();
        let state = entry.split("\"state\", \"").nth(1).unwrap();
        state.split('"').next().unwrap().into()
    }
}

/// Returns a key that belongs to `shard` on a server with two shards.
pub fn key(shard: usize, number: usize) -> String {
    format!("{{{}}}{number}", ["b", "a"][shard])
}
