//! Slots migrate back and forth under writes, in a seeded order of steps. After each step that has
//! touched the disk or answered a client, one copy of the server is killed, and another loses
//! power.

use fastrand::Rng;

use super::*;
use crate::routing::SLOT_COUNT;
use crate::shard::{ReplyState, Session};
use crate::tests::chosen_seeds;

type CheckResult<T = ()> = Result<T, String>;

fn ensure(holds: bool, failure: impl FnOnce() -> String) -> CheckResult {
    holds.then_some(()).ok_or_else(failure)
}

/// A writer pushes 1, 2, 3 and so on to a list, or takes one lease after another.
struct Writer {
    key: &'static str,
    /// The shard that the writer believes to own its key.
    shard: usize,
    /// The session of a command that has run and whose reply is held back, with its record's
    /// number.
    held: Option<(Session, u64)>,
    /// The last reply: the length of the list, or a token.
    acknowledged: u64,
    /// The replies whose records may not be synced, each with its shard and its record's number.
    unsynced: VecDeque<(u64, usize, u64)>,
    /// The last reply whose record is synced.
    synced: u64,
}

impl Writer {
    fn takes_leases(&self) -> bool {
        self.key.ends_with("lock")
    }

    /// Sends a command, or looks for its reply. Returns whether a reply has come.
    fn step(&mut self, shards: &mut Shards) -> CheckResult<bool> {
        let rig = &mut shards.rigs[self.shard];
        let Some((session, sequence)) = self.held.take() else {
            let command = if self.takes_leases() {
                format!("LEASE {} 1", self.key)
            } else {
                format!("RPUSH {} {}", self.key, self.acknowledged + 1)
            };
            let mut session = rig.connect();
            rig.shard.update_routes();
            match rig.execute(&mut session, words(&command).borrow()) {
                Outcome::Done => self.held = Some((session, rig.shard.log().last_sequence())),
                outcome => {
                    rig.shard.close_session(session);
                    if let Outcome::Elsewhere(slot) = outcome {
                        self.shard = rig.shard.owner(slot);
                    }
                }
            }
            return Ok(false);
        };
        if rig.shard.reply_state(&session) == ReplyState::Held {
            self.held = Some((session, sequence));
            return Ok(false);
        }
        let reply = render(session.reply.bytes());
        let before = self.acknowledged;
        rig.shard.close_session(session);
        if reply != "nil" {
            self.acknowledged = reply.parse().map_err(|_| reply.clone())?;
            let is_next = self.takes_leases() || self.acknowledged == before + 1;
            ensure(is_next && self.acknowledged > before, || {
                format!("{} gave {reply} after {before}", self.key)
            })?;
            self.unsynced
                .push_back((self.acknowledged, self.shard, sequence));
        }
        Ok(true)
    }

    fn note_syncs(&mut self, shards: &Shards) {
        let is_synced = |(_, shard, sequence): &mut (u64, usize, u64)| {
            shards.rigs[*shard].shard.log().synced_sequence() >= *sequence
        };
        while let Some((reply, ..)) = self.unsynced.pop_front_if(is_synced) {
            self.synced = reply;
        }
    }

    fn check(&self, after: &mut Shards, keeps_unsynced: bool) -> CheckResult {
        let key = self.key;
        if self.takes_leases() {
            after.ask(&format!("DEL {key}"));
            let token: u64 = after.ask(&format!("LEASE {key} 1")).parse().unwrap();
            return ensure(token > self.acknowledged, || {
                format!("{key} repeats a token")
            });
        }
        let items = after.ask(&format!("LRANGE {key} 0 -1"));
        let len = items.matches('"').count() as u64 / 2;
        let expected = Vec::from_iter((1..=len).map(|number| format!("\"{number}\"")));
        let least = if keeps_unsynced {
            self.acknowledged
        } else {
            self.synced
        };
        ensure(
            items == format!("[{}]", expected.join(", "))
                && (least..=self.acknowledged + 1).contains(&len),
            || format!("{key} is {items}, and must have {least} items"),
        )
    }
}

struct Simulation {
    rng: Rng,
    shards: Shards,
    writers: Vec<Writer>,
    crash_points: usize,
}

impl Simulation {
    fn run(seed: u64, ignore_syncs_of: Option<&'static str>) -> CheckResult<usize> {
        let mut rng = Rng::with_seed(seed);
        let durability = [Durability::Always, Durability::Everysec][seed as usize % 2];
        let count = rng.usize(2..=3);
        let keys = ["{b}list", "{f}list", "{b}lock", "{c}list", "{a}list"];
        let writer = |key| Writer {
            key,
            shard: 0,
            held: None,
            acknowledged: 0,
            unsynced: VecDeque::new(),
            synced: 0,
        };
        let mut simulation = Self {
            rng,
            shards: Shards::new(settings(durability, count)),
            writers: keys.map(writer).into(),
            crash_points: 0,
        };
        simulation.shards.disk.state().faults.ignore_syncs_of = ignore_syncs_of;
        // The range migrates there and back. Then the part without `{f}` migrates, and then the
        // rest.
        for (slots, to) in [
            (RANGE, 1),
            (RANGE, 0),
            ("3200-3999", count - 1),
            ("0-3199", 1),
        ] {
            for _ in 0..60 {
                simulation.step()?;
            }
            simulation.shards.start_migration(slots, to);
            while !simulation.shards.migration_has_ended() {
                simulation.step()?;
            }
            let error = simulation.shards.finish_migration();
            ensure(error.is_none(), || format!("{error:?}"))?;
        }
        Ok(simulation.crash_points)
    }

    fn step(&mut self) -> CheckResult {
        let Self { rng, shards, .. } = self;
        let calls = shards.disk.state().calls;
        let mut has_replied = false;
        match rng.u32(..10) {
            0 => shards.clock.advance_ms(rng.i64(-3..6)),
            1..=2 => has_replied = rng.choice(&mut self.writers).unwrap().step(shards)?,
            _ => {
                shards.step(rng.usize(..shards.rigs.len()), rng.choice(STEPS).unwrap());
            }
        }
        if has_replied || shards.disk.state().calls > calls {
            for writer in &mut self.writers {
                writer.note_syncs(shards);
            }
            self.crash()?;
        }
        Ok(())
    }

    fn crash(&mut self) -> CheckResult {
        let disk = self.shards.disk.clone();
        let is_always = self.shards.rigs[0].shard.config().durability == Durability::Always;
        self.check(disk.after_kill(), true)?;
        let cut = disk.after_power_cut(&mut self.rng);
        self.check(cut, is_always)?;

        // A start logs what the migration had left undone, and the power can fail during that too.
        let killed = disk.after_kill();
        let calls = killed.state().calls;
        killed.state().faults.fail_from_call = Some(calls + self.rng.u64(1..150));
        if let Ok(mut started) = self.shards.start_on(killed.clone()) {
            for _ in 0..self.rng.usize(..20) {
                let index = self.rng.usize(..started.rigs.len());
                started.step(index, self.rng.choice(STEPS).unwrap());
            }
        }
        let cut = killed.after_power_cut(&mut self.rng);
        self.check(cut, is_always)
    }

    fn check(&mut self, disk: SimDisk, keeps_unsynced: bool) -> CheckResult {
        self.crash_points += 1;
        let config = self.shards.rigs[0].shard.config();
        // The new clock is back at the start of the test, since tokens must grow without the
        // clock's help.
        let after = Shards::open(config, disk, &TestClock::new());
        let mut after = after.map_err(|error| error.to_string())?;
        let own_table = |rig: &Rig| rig.shard.keyspace().slot_ownership().table(config.shards);
        let tables = Vec::from_iter(after.rigs.iter().map(own_table));
        for slot in (0..SLOT_COUNT).step_by(100) {
            let claims = |index: &usize| tables[*index].owner(slot) == *index;
            let claimants = Vec::from_iter((0..config.shards).filter(claims));
            let is_served_there = |rig: &Rig| claimants == [rig.shard.owner(slot)];
            ensure(after.rigs.iter().all(is_served_there), || {
                format!("slot {slot} is claimed by {claimants:?}")
            })?;
        }
        for writer in &self.writers {
            for (index, rig) in after.rigs.iter().enumerate() {
                let mut entries = rig.shard.keyspace().database(0).iter();
                let has_key = entries.any(|entry| entry.key() == writer.key.as_bytes());
                ensure(!has_key || index == after.owner(writer.key), || {
                    format!("shard {index} has kept {}", writer.key)
                })?;
            }
            writer.check(&mut after, keeps_unsynced)?;
        }
        Ok(())
    }
}

#[test]
fn a_crash_at_any_step_of_a_migration_leaves_one_owner_with_every_write() {
    let seeds = chosen_seeds();
    let check = |seed| {
        Simulation::run(seed, None).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"))
    };
    let crash_points: usize = seeds.clone().unwrap_or(0..4).map(check).sum();
    println!("{crash_points} crash points");
    assert!(seeds.is_some() || crash_points > 1000, "{crash_points}");
}

#[test]
fn a_log_that_is_not_synced_is_caught() {
    assert!(Simulation::run(1, Some(".wal")).is_err());
}
