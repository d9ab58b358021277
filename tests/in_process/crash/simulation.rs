//! The simulation runs clients, background jobs, disk faults and crashes in a seeded order.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::model::{Model, random_string_key};
use crate::clock::{Clock, TestClock};
use crate::config::{Config, Durability};
use crate::resp::OwnedRequest;
use crate::shard::{JobResult, Outcome, ReplyState, Session};
use crate::tests::conversation::render;
use crate::tests::rig::{JobKind, Rig, config};
use crate::tests::sim_disk::SimDisk;

const SERVER_RUNS: usize = 6;
const CLIENTS: usize = 4;

struct Client {
    session: Session,
    /// The last record that the client's held replies reflect, worked out from the model.
    last_reflected: u64,
    last_write: u64,
}

/// `Simulation` holds one server's history of runs and crashes, and what it has promised its
/// clients.
pub struct Simulation {
    rng: Rng,
    config: Config,
    clock: TestClock,
    /// The data as of each record that changed it.
    history: BTreeMap<u64, Model>,
    /// The last record that clients were told would survive a kill.
    durable_after_kill: u64,
    /// The last record that clients were told would survive a power cut.
    durable_after_power_cut: u64,
    crash_points: usize,
}

/// One run of the server, from start to crash.
struct ServerRun {
    rig: Rig,
    clients: Vec<Client>,
    /// Results that the shard has not been told of yet.
    results: VecDeque<JobResult>,
}

type CheckResult<T = ()> = Result<T, String>;

impl Simulation {
    /// Returns the number of crashes from which the right data came back.
    pub fn run(seed: u64, ignore_syncs_of: Option<&'static str>) -> CheckResult<usize> {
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
            durable_after_kill: 0,
            durable_after_power_cut: 0,
            crash_points: 0,
        };
        let mut disk = SimDisk::default();
        disk.state().faults.ignore_syncs_of = ignore_syncs_of;
        for _ in 0..SERVER_RUNS {
            disk = simulation.run_until_crash(disk)?;
        }
        simulation.recover(disk, simulation.durable_after_kill)?;
        Ok(simulation.crash_points)
    }

    fn open(&self, disk: SimDisk) -> crate::log::Result<Rig> {
        Rig::open(self.config.clone(), disk, self.clock.clone())
    }

    /// Starts a server on `disk`. It must hold exactly the data as of one record, `durable` or
    /// later.
    fn recover(&mut self, disk: SimDisk, durable: u64) -> CheckResult<Rig> {
        let rig = self
            .open(disk)
            .map_err(|error| format!("it does not start: {error}"))?;
        let last = rig.shard.log().last_sequence();
        let now = self.clock.now_ms();
        if last < durable {
            return Err(format!(
                "record {durable} was promised, but the log ends at {last}"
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
        self.durable_after_kill = self.durable_after_power_cut;
        disk.after_power_cut(&mut self.rng)
    }

    fn run_until_crash(&mut self, mut disk: SimDisk) -> CheckResult<SimDisk> {
        // Recovery itself is cut short, again and again.
        while self.rng.u32(..3) == 0 {
            let calls = disk.state().calls;
            disk.state().faults.fail_from_call = Some(calls + self.rng.u64(1..70));
            drop(self.open(disk.clone()));
            disk = self.crash(&disk);
        }
        let mut rig = self.recover(disk.clone(), self.durable_after_kill)?;
        // The server must keep whatever it serves after recovery.
        let last = rig.shard.log().last_sequence();
        self.history.split_off(&(last + 1));
        self.durable_after_kill = last;
        self.durable_after_power_cut = last;

        self.plan_faults(&disk);
        let clients = (0..CLIENTS)
            .map(|_| Client {
                session: rig.connect(),
                last_reflected: 0,
                last_write: 0,
            })
            .collect();
        let mut server = ServerRun {
            rig,
            clients,
            results: VecDeque::new(),
        };
        for _ in 0..self.rng.u32(..700) {
            self.step(&mut server)?;
            if disk.state().is_dead() {
                break;
            }
        }
        if self.rng.u32(..8) == 0 {
            for done in server.results.drain(..) {
                server.rig.shard.complete(done);
            }
            let last = server.rig.shard.log().last_sequence();
            if server.rig.stop().is_ok() {
                self.durable_after_kill = last;
                self.durable_after_power_cut = last;
            }
        }
        Ok(self.crash(&disk))
    }

    fn plan_faults(&mut self, disk: &SimDisk) {
        let mut state = disk.state();
        let soon = state.calls + self.rng.u64(1..400);
        match self.rng.u32(..8) {
            0..4 => state.faults.fail_from_call = Some(soon),
            // A call never fails on a full disk, where recovery cannot write again what a failed
            // sync dropped.
            4 | 5 => {
                state.faults.fail_call = Some(soon);
                state.faults.capacity = None;
            }
            6 => state.faults.capacity = Some(state.used_bytes() + self.rng.usize(..40_000)),
            _ => state.faults.capacity = None,
        }
    }

    fn step(&mut self, server: &mut ServerRun) -> CheckResult {
        let ServerRun {
            rig,
            clients,
            results,
        } = server;
        let client = &mut clients[self.rng.usize(..CLIENTS)];
        match self.rng.u32(..100) {
            0..35 => self.write(rig, client)?,
            35..43 => self.read(rig, client)?,
            43..45 => self.wait_for_disk(rig, client),
            45 => {
                call(rig, client, "BGSAVE");
            }
            46..62 => rig.end_iteration(),
            62..72 => results.extend(rig.work(JobKind::Sync, self.rng.usize(1..4))),
            72..78 => results.extend(rig.work(JobKind::Segment, 1)),
            78..80 => results.extend(rig.work(JobKind::Checkpoint, 1)),
            80..94 => {
                if let Some(done) = results.pop_front() {
                    rig.shard.complete(done);
                }
            }
            94..98 => {
                self.clock.advance_ms(self.rng.i64(0..400));
                rig.shard.sweep_expired();
            }
            98 => {
                self.recover(rig.disk.after_kill(), self.durable_after_kill)?;
            }
            _ => {
                let disk = rig.disk.after_power_cut(&mut self.rng);
                self.recover(disk, self.durable_after_power_cut)?;
            }
        }
        for client in clients {
            match rig.shard.reply_state(&client.session) {
                ReplyState::Held => {}
                ReplyState::Lost => {
                    *client = Client {
                        session: rig.connect(),
                        last_reflected: 0,
                        last_write: 0,
                    }
                }
                ReplyState::Released => {
                    self.durable_after_kill = self.durable_after_kill.max(client.last_reflected);
                    if self.config.durability == Durability::Always {
                        self.durable_after_power_cut = self.durable_after_kill;
                    }
                }
            }
        }
        Ok(())
    }

    fn model(&self) -> &Model {
        self.history.last_key_value().unwrap().1
    }

    fn write(&mut self, rig: &mut Rig, client: &mut Client) -> CheckResult {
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
                let sequence = rig.shard.log().last_sequence();
                self.history.insert(sequence, model);
                client.last_reflected = sequence;
                client.last_write = sequence;
            }
            // A real connection would run the command again. This client gives up instead.
            None => {
                call(rig, client, "DISCARD");
            }
        }
        let is_right = Model::of(rig.shard.keyspace()).at(now) == self.model().clone().at(now);
        is_right
            .then_some(())
            .ok_or_else(|| format!("the live data is wrong after {replies:?}"))
    }

    fn read(&mut self, rig: &mut Rig, client: &mut Client) -> CheckResult {
        let key = random_string_key(&mut self.rng);
        let now = self.clock.now_ms();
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
            client.last_reflected = client.last_reflected.max(*same.last().unwrap().0);
        }
        Ok(())
    }

    fn wait_for_disk(&mut self, rig: &mut Rig, client: &mut Client) {
        if call(rig, client, "WAITAOF 1 0 0").is_some_and(|reply| reply == "[1, 0]") {
            self.durable_after_power_cut = self.durable_after_power_cut.max(client.last_write);
            self.durable_after_kill = self.durable_after_kill.max(client.last_write);
        }
        client.session.client.waiting = None;
    }
}

/// Returns the command's reply, even if it may not be sent yet, or `None` if the command has to
/// wait.
fn call(rig: &mut Rig, client: &mut Client, command: &str) -> Option<String> {
    let request: OwnedRequest = command.split_whitespace().collect();
    let outcome = rig.execute(&mut client.session, request.borrow());
    let reply = (outcome == Outcome::Done).then(|| render(client.session.reply.bytes()));
    client.session.reply.clear();
    reply
}
