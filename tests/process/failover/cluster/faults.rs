//! These tests stop a migration at each of its steps, and inject a fault into one process there.
//! `RUVIO_MOVE_FAULTS=10` makes a long run, and `RUVIO_FAILOVER_SEED` picks other faults.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;
use crate::failover::faults::number_from_env;
use crate::failover::load::Load;
use crate::support::files::copy_dir;

/// This value occurs only in one key of the range, so it shows when the copy is on the wire.
const MARKER: &str = "on-its-way";

/// These are the points at which a test stops a migration.
#[derive(Clone, Copy, Debug)]
enum Step {
    Started,
    Copying,
    /// The source's replicas do not have the freeze.
    Frozen,
    /// The target's replicas do not have the record that the import is complete.
    ImportCompleted,
    /// The leader has not heard that the source is ready.
    Ready,
    /// The other coordinators do not have the commit.
    Committing,
    Committed,
    /// Of the two primaries, only the source has the map with the commit.
    KnownToSource,
    /// Of the two primaries, only the target has the map with the commit.
    KnownToTarget,
}

const STEPS: [Step; 9] = [
    Step::Started,
    Step::Copying,
    Step::Frozen,
    Step::ImportCompleted,
    Step::Ready,
    Step::Committing,
    Step::Committed,
    Step::KnownToSource,
    Step::KnownToTarget,
];

impl Deployment {
    /// Waits until the network holds a message back, and returns whether it does. It gives up after
    /// a while, since on a slow machine the migration can be cancelled first.
    fn await_hold(&self) -> bool {
        let start = Instant::now();
        while !self.network.has_held() && start.elapsed() < Duration::from_secs(5) {
            sleep(Duration::from_millis(5));
        }
        self.network.has_held()
    }

    /// Starts a migration and stops it at `step`. Returns whether the migration has come that far.
    fn run_up_to(
        &self,
        step: Step,
        command: &str,
        shard: u16,
        [source, target]: [usize; 2],
    ) -> Result<bool> {
        let target_port = self.members[target].proxy.address().port() + 1 + shard;
        self.network.hold_from(&match step {
            Step::Started => "IMPORT".into(),
            Step::Copying => MARKER.into(),
            Step::Frozen | Step::ImportCompleted => format!(":{target_port}/"),
            Step::Ready => r#""Ready""#.into(),
            Step::Committing => r#""Committed""#.into(),
            // The later steps hold the map with the commit. That hold is set below, once the map
            // that starts the migration has got through.
            _ => "IMPORT".to_string(),
        });
        if !matches!(self.ask_leader(command)?, Reply::Integer(_)) || !self.await_hold() {
            return Ok(false);
        }
        if let Step::Committed | Step::KnownToSource | Step::KnownToTarget = step {
            self.network.hold_from("\"running\":null}\r\n");
            if !self.await_hold() {
                return Ok(false);
            }
        }
        match step {
            Step::ImportCompleted => {
                let group = &self.members[target / 3 * 3..][..3];
                for member in group {
                    self.cut(&self.members[target].name, &member.name, None);
                }
            }
            Step::KnownToSource | Step::KnownToTarget => {
                let unaware = if let Step::KnownToSource = step {
                    target
                } else {
                    source
                };
                for coordinator in &self.coordinators {
                    self.cut(&coordinator.name, &self.members[unaware].name, None);
                }
            }
            _ => return Ok(true),
        }
        self.network.let_go();
        sleep(Duration::from_millis(50));
        Ok(true)
    }

    /// Returns the primary of the group that has `{b}`, and the primary of the other group.
    fn source_and_target(&self) -> Result<[usize; 2]> {
        poll("both primaries", || {
            let is_primary = |index: &usize| {
                let role = ask(&mut self.members[*index].server.connect().unwrap(), "ROLE");
                show(role.unwrap()).starts_with("[master")
            };
            let source = self.owners("{b}")?.pop();
            let target = (0..6)
                .filter(is_primary)
                .find(|index| Some(index / 3) != source.map(|source| source / 3));
            Ok(source.zip(target).map(Into::into))
        })
    }

    /// Injects a fault, heals it, and waits for the cluster to converge. `victim` is 0 for the
    /// source, 1 for the target, and 2 for the coordinators' leader.
    fn fault_and_heal(
        &mut self,
        victim: usize,
        [source, target, leader]: [usize; 3],
        rng: &mut Rng,
    ) -> Result<()> {
        let process = match victim {
            0 => &mut self.members[source],
            1 => &mut self.members[target],
            _ => &mut self.coordinators[leader],
        };
        process.inject_fault(&self.network, rng)?;
        self.network.let_go();
        // The fault is either too short for a failover, or long enough for one.
        sleep(Duration::from_millis([50, 1500][rng.usize(..2)]));
        self.heal()?;
        self.await_convergence()
    }
}

#[test]
fn no_confirmed_write_is_lost_and_no_slot_has_two_owners_whichever_step_fails() -> Result<()> {
    let seed = number_from_env("RUVIO_FAILOVER_SEED", 1);
    let mut rng = Rng::with_seed(seed);
    let mut outcomes = BTreeMap::<_, usize>::new();
    let mut cluster = Deployment::start_cluster_with(3, 3, "down_after_ms = 800")?;
    let mut client = cluster.owner("{b}")?.server.connect()?;
    expect(
        &mut client,
        &format!("SET {{b}}marker {MARKER} => OK\nWAIT 2 0 => 2"),
    );
    let load = Load::start(&cluster.addresses());
    let start = Instant::now();
    for _ in 0..number_from_env("RUVIO_MOVE_FAULTS", 1) {
        for (step, victim) in STEPS
            .iter()
            .flat_map(|step| (0..3).map(move |victim| (*step, victim)))
        {
            let (source, target, leader) = poll("the migration to get that far", || {
                let [source, target] = cluster.source_and_target()?;
                let leader = cluster.leader()?;
                let name = ["a", "b"][target / 3];
                let shard = rng.u16(..SHARDS);
                let command = format!("MOVE {RANGE} {name} {shard}");
                if cluster.run_up_to(step, &command, shard, [source, target])? {
                    return Ok(Some((source, target, leader)));
                }
                println!(
                    "{:.1?} missed {step:?}: {:?}",
                    start.elapsed(),
                    cluster.status()?
                );
                cluster.heal()?;
                cluster.await_convergence().map(|()| None)
            })?;
            cluster.fault_and_heal(victim, [source, target, leader], &mut rng)?;
            let mut status = cluster.status()?;
            println!("{:.1?} {step:?} {victim}: {status:?}", start.elapsed());
            let state = status.remove("state").unwrap();
            let has_migrated = cluster.source_and_target()?[0] / 3 != source / 3;
            assert_eq!(
                has_migrated,
                state == "done",
                "{step:?}, {victim}, seed {seed}"
            );
            *outcomes.entry(state).or_default() += 1;
        }
        for victim in 0..3 {
            let [source, target] = cluster.source_and_target()?;
            let leader = cluster.leader()?;
            cluster
                .ask_leader(["REBALANCE WITHOUT a", "REBALANCE WITHOUT b", "REBALANCE"][victim])?;
            sleep(Duration::from_millis(rng.u64(..300)));
            cluster.fault_and_heal(victim, [source, target, leader], &mut rng)?;
        }
        // The next round needs the range to lie on one shard again.
        poll("the slots to be back", || {
            for command in ["REBALANCE WITHOUT b", "REBALANCE"] {
                cluster.ask_leader(command)?;
                cluster.await_convergence()?;
            }
            Ok((show(cluster.ask_leader("REBALANCE DRYRUN")?) == "[]").then_some(()))
        })?;
    }
    let mut history = load.finish();
    let broken = history.check(|key| cluster.owner(&key[..3])?.server.connect())?;
    if broken.is_some() {
        cluster.print_logs();
    }
    assert_eq!(broken, None, "seed {seed}");
    check_that_only_owners_have_keys(&cluster)?;
    println!(
        "{} acknowledged writes, migrations {outcomes:?}",
        history.items.len()
    );
    assert!(history.items.len() > 100 && outcomes.contains_key("done"));
    Ok(())
}

fn check_that_only_owners_have_keys(cluster: &Deployment) -> Result<()> {
    for key in ["{a}list", "{b}list", "{b}marker"] {
        poll("one group to have the key", || {
            let mut holders = Vec::new();
            for (index, member) in cluster.members.iter().enumerate() {
                for shard in 0..SHARDS {
                    let found = show(ask(
                        &mut member.server.connect_to(shard)?,
                        &format!("KEYS {key}"),
                    )?);
                    holders.extend((found != "[]").then_some((index / 3, shard)));
                }
            }
            Ok(
                (holders.len() == 3 && holders.iter().all(|holder| *holder == holders[0]))
                    .then_some(()),
            )
        })?;
    }
    Ok(())
}

#[test]
fn a_source_with_a_stale_map_takes_no_write_for_what_it_has_given_away() -> Result<()> {
    let mut cluster = Deployment::start_cluster(1, "down_after_ms = 60000")?;
    let map_path = cluster.members[0].server.dir().join("data/CLUSTER");
    let stale_map = poll("the stored map", || Ok(std::fs::read(&map_path).ok()))?;
    expect(&mut cluster.members[0].server.connect()?, "SET {b} 1 => OK");
    assert!(cluster.run_up_to(Step::KnownToTarget, &format!("MOVE {RANGE} b 0"), 0, [0, 1])?);
    poll("the target to serve", || {
        Ok((cluster.owners("{b}")? == [1]).then_some(()))
    })?;
    let refusals = "SET {b} 2 => TRYAGAIN\nGET {b} => TRYAGAIN\nMULTI => OK\nSET {b} 2 => TRYAGAIN\n\
                    EXEC => EXECABORT\nEVAL 'return 1' 1 {b} => TRYAGAIN\nSET {c} 1 => OK";
    // In the first round the source has only frozen the slots, and in the second also released
    // them.
    for _ in 0..2 {
        cluster.members[0].server.kill()?;
        std::fs::write(&map_path, &stale_map)?;
        for coordinator in &cluster.coordinators {
            cluster.cut(&coordinator.name, &cluster.members[0].name, None);
        }
        // Without its role file the directory is not fenced, so only its log can refuse.
        let copy = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        copy_dir(&cluster.members[0].data_dir(), copy.path())?;
        std::fs::remove_file(copy.path().join("ROLE"))?;
        let unmanaged = start(&format!(
            "--shards {SHARDS} --durability everysec --cluster-group a --data-dir {}",
            copy.path().display()
        ))?;
        // Another shard would queue the `SET`, and only `EXEC` would be refused.
        expect(&mut unmanaged.connect_to(0)?, refusals);
        drop(unmanaged);
        cluster.members[0].server.restart()?;
        for command in ["SET {b} 2", "GET {b}"] {
            assert_error(ask(&mut cluster.members[0].server.connect()?, command)?, "");
        }
        cluster.heal()?;
        cluster.await_convergence()?;
        expect(
            &mut cluster.members[0].server.connect()?,
            "GET {b} => MOVED 3300\nSAVE => OK",
        );
    }
    expect(&mut cluster.members[1].server.connect()?, "GET {b} => 1");
    Ok(())
}

#[test]
fn a_source_that_is_replaced_while_it_waits_for_the_decision_becomes_a_replica() -> Result<()> {
    let mut cluster = Deployment::start_cluster(3, "down_after_ms = 800")?;
    let ends = cluster.source_and_target()?;
    let before = cluster.failovers(0)?;
    cluster.run_up_to(Step::KnownToTarget, &format!("MOVE {RANGE} b 0"), 0, ends)?;
    for coordinator in &cluster.coordinators {
        cluster.cut(&coordinator.name, &cluster.members[ends[0]].name, None);
    }
    cluster.await_failovers(0, before + 1)?;
    cluster.heal()?;
    cluster.await_convergence()
}
