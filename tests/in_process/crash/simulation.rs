//! Clients, background jobs, faults and crashes in a seeded order.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::model::{Model, random_string_key};
use crate::clock::{Clock, TestClock};
use crate::config::{Config, Durability};
use crate::resp::OwnedRequest;
use crate::shard::{Done, Outcome, ReplyState, Session};
use crate::tests::conversation::render;
use crate::tests::rig::{Lane, Rig, config};
use crate::tests::sim_disk::SimDisk;

const LIVES: usize = 6;
const CLIENTS: usize = 4;

struct Client {
    session: Session,
    /// The last record that its held replies show, worked out from the model.
    shows: u64,
    last_write: u64,
}

pub struct Simulation {
    rng: Rng,
    config: Config,
    clock: TestClock,
    /// The data as of each record that changed it.
    history: BTreeMap<u64, Model>,
    /// The last record that clients were told would survive a kill, and a power cut.
    owed_after_kill: u64,
    owed_after_power_cut: u64,
    crash_points: usize,
}

/// One run of the server, from start to crash.
struct Life {
    rig: Rig,
    clients: Vec<Client>,
    /// Results that the shard has not been told of yet.
    results: VecDeque<Done>,
}

type Verdict<T = ()> = Result<T, String>;

impl Simulation {
    /// Gives the number of crashes from which the right data came back.
    pub fn run(seed: u64, ignore_syncs_of: Option<&'static str>) -> Verdict<usize> {
        let mut rng = Rng::with_seed(seed);
        let profiles = [
            Durability::Always,
            Durability::Always,
            Durability::Everysec,
            Durability::Snapshot,
        ];
        let config = Config {
            wal_segment_bytes: 4096 << rng.u32(..3),
            cdc_retain_bytes: 8192 * rng.u64(..3),
            snapshot_interval_ms: 2000,
            ..config(profiles[rng.usize(..4)])
        };
        let history = BTreeMap::from([(0, Model::default())]);
        let clock = TestClock::new();
        let mut simulation = Self {
            rng,
            config,
            clock,
            history,
            owed_after_kill: 0,
            owed_after_power_cut: 0,
            crash_points: 0,
        };
        let mut disk = SimDisk::default();
        disk.state().faults.ignore_syncs_of = ignore_syncs_of;
        for _ in 0..LIVES {
            disk = simulation.live(disk)?;
        }
        simulation.recover(disk, simulation.owed_after_kill)?;
        Ok(simulation.crash_points)
    }

    fn open(&self, disk: SimDisk) -> crate::log::Result<Rig> {
        Rig::open(self.config.clone(), disk, self.clock.clone())
    }

    /// Starts on `disk`. It must hold exactly the data as of one record, `owed` or later.
    fn recover(&mut self, disk: SimDisk, owed: u64) -> Verdict<Rig> {
        let rig = self
            .open(disk)
            .map_err(|error| format!("it does not start: {error}"))?;
        let (last, now) = (rig.shard.last_sequence(), self.clock.now_ms());
        if last < owed {
            return Err(format!(
                "record {owed} was promised, but the log ends at {last}"
            ));
        }
        let (_, expected) = self.history.range(..=last).next_back().unwrap();
        if Model::of(rig.shard.keyspace()).at(now) != expected.clone().at(now) {
            return Err(format!("the data is not that of record {last}"));
        }
        self.crash_points += 1;
        Ok(rig)
    }

    fn crash(&mut self, disk: &SimDisk) -> SimDisk {
        if self.rng.bool() {
            return disk.after_kill();
        }
        self.owed_after_kill = self.owed_after_power_cut;
        disk.after_power_cut(&mut self.rng)
    }

    fn live(&mut self, mut disk: SimDisk) -> Verdict<SimDisk> {
        // Recovery itself is cut short, again and again.
        while self.rng.u32(..3) == 0 {
            let calls = disk.state().calls;
            disk.state().faults.fail_from_call = Some(calls + self.rng.u64(1..70));
            drop(self.open(disk.clone()));
            disk = self.crash(&disk);
        }
        let mut rig = self.recover(disk.clone(), self.owed_after_kill)?;
        // Whatever it now serves, it must keep.
        let last = rig.shard.last_sequence();
        self.history.split_off(&(last + 1));
        (self.owed_after_kill, self.owed_after_power_cut) = (last, last);

        self.plan_faults(&disk);
        let clients = (0..CLIENTS)
            .map(|_| Client {
                session: rig.connect(),
                shows: 0,
                last_write: 0,
            })
            .collect();
        let mut life = Life {
            rig,
            clients,
            results: VecDeque::new(),
        };
        for _ in 0..self.rng.u32(..700) {
            self.step(&mut life)?;
            if disk.state().is_dead() {
                break;
            }
        }
        if self.rng.u32(..8) == 0 {
            life.results
                .drain(..)
                .for_each(|done| life.rig.shard.complete(done));
            let last = life.rig.shard.last_sequence();
            if life.rig.stop().is_ok() {
                (self.owed_after_kill, self.owed_after_power_cut) = (last, last);
            }
        }
        Ok(self.crash(&disk))
    }

    fn plan_faults(&mut self, disk: &SimDisk) {
        let mut state = disk.state();
        let soon = state.calls + self.rng.u64(1..400);
        match self.rng.u32(..8) {
            0..4 => state.faults.fail_from_call = Some(soon),
            // Not on a full disk, where recovery cannot write again what a failed sync dropped.
            4 | 5 => (state.faults.fail_call, state.faults.capacity) = (Some(soon), None),
            6 => state.faults.capacity = Some(state.used_bytes() + self.rng.usize(..40_000)),
            _ => state.faults.capacity = None,
        }
    }

    fn step(&mut self, life: &mut Life) -> Verdict {
        let Life {
            rig,
            clients,
            results,
        } = life;
        let client = &mut clients[self.rng.usize(..CLIENTS)];
        match self.rng.u32(..100) {
            0..35 => self.write(rig, client)?,
            35..43 => self.read(rig, client)?,
            43..45 => self.wait_for_disk(rig, client),
            45 => _ = call(rig, client, "BGSAVE"),
            46..62 => rig.end_turn(),
            62..72 => results.extend(rig.work(Lane::Sync, self.rng.usize(1..4))),
            72..78 => results.extend(rig.work(Lane::Segment, 1)),
            78..80 => results.extend(rig.work(Lane::Checkpoint, 1)),
            80..94 => results
                .pop_front()
                .into_iter()
                .for_each(|done| rig.shard.complete(done)),
            94..98 => {
                self.clock.advance_ms(self.rng.i64(0..400));
                rig.shard.reclaim_expired();
            }
            98 => _ = self.recover(rig.disk.after_kill(), self.owed_after_kill)?,
            _ => {
                let disk = rig.disk.after_power_cut(&mut self.rng);
                self.recover(disk, self.owed_after_power_cut)?;
            }
        }
        for client in clients {
            match rig.shard.reply_state(&client.session) {
                ReplyState::Held => {}
                ReplyState::Lost => {
                    *client = Client {
                        session: rig.connect(),
                        shows: 0,
                        last_write: 0,
                    }
                }
                ReplyState::Released => {
                    self.owed_after_kill = self.owed_after_kill.max(client.shows);
                    if self.config.durability == Durability::Always {
                        self.owed_after_power_cut = self.owed_after_kill;
                    }
                }
            }
        }
        Ok(())
    }

    fn model(&self) -> &Model {
        self.history.last_key_value().unwrap().1
    }

    fn write(&mut self, rig: &mut Rig, client: &mut Client) -> Verdict {
        let now = self.clock.now_ms();
        let before = self.model().clone().at(now);
        let mut model = before.clone();
        let count = if self.rng.u32(..4) == 0 {
            self.rng.usize(2..6)
        } else {
            1
        };
        let mut commands: Vec<_> = (0..count)
            .map(|_| model.random_write(&mut self.rng, now))
            .collect();
        if count > 1 {
            commands = [vec!["MULTI".into()], commands, vec!["EXEC".into()]].concat();
        }
        let replies: Vec<_> = commands
            .iter()
            .map(|command| call(rig, client, command))
            .collect();
        match replies.last().unwrap() {
            Some(reply) if reply.starts_with("-MISCONF") => {}
            Some(_) if model == before => {}
            Some(_) => {
                let sequence = rig.shard.last_sequence();
                self.history.insert(sequence, model);
                (client.shows, client.last_write) = (sequence, sequence);
            }
            // It would be tried again; this client gives up instead.
            None => _ = call(rig, client, "DISCARD"),
        }
        let is_right = Model::of(rig.shard.keyspace()).at(now) == self.model().clone().at(now);
        is_right
            .then_some(())
            .ok_or_else(|| format!("the live data is wrong after {replies:?}"))
    }

    fn read(&mut self, rig: &mut Rig, client: &mut Client) -> Verdict {
        let (key, now) = (random_string_key(&mut self.rng), self.clock.now_ms());
        let reply =
            call(rig, client, &format!("GET {key}")).ok_or("a read had to wait for room")?;
        let is_always = self.config.durability == Durability::Always;
        if reply.starts_with("-MISCONF") && is_always {
            return Ok(());
        }
        if reply != self.model().get(&key, now) {
            return Err(format!("GET {key} is wrong"));
        }
        // Reads under the weaker profiles go on after a failed write.
        let faults = rig.disk.state().faults.clone();
        if is_always || faults.fail_call.or(faults.fail_from_call).is_none() {
            let same = self
                .history
                .iter()
                .rev()
                .take_while(|(_, model)| model.get(&key, now) == reply);
            client.shows = client.shows.max(*same.last().unwrap().0);
        }
        Ok(())
    }

    fn wait_for_disk(&mut self, rig: &mut Rig, client: &mut Client) {
        if call(rig, client, "WAITAOF 1 0 0").is_some_and(|reply| reply == "[1, 0]") {
            self.owed_after_power_cut = self.owed_after_power_cut.max(client.last_write);
            self.owed_after_kill = self.owed_after_kill.max(client.last_write);
        }
        client.session.client.waiting = None;
    }
}

/// The reply, before it may be sent, or `None` if the command has to wait.
fn call(rig: &mut Rig, client: &mut Client, command: &str) -> Option<String> {
    let request: OwnedRequest = command.split_whitespace().collect();
    let outcome = rig.execute(&mut client.session, request.borrow());
    let reply = (outcome == Outcome::Done).then(|| render(client.session.reply.bytes()));
    client.session.reply.clear();
    reply
}
