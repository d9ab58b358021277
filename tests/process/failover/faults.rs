//! These tests kill, pause and partition processes under load, in a seeded order.
//! `RUVIO_FAILOVERS=100` makes a long run, and `RUVIO_FAILOVER_SEED` picks other faults.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::load::Load;
use super::*;
use crate::support::files::copy_dir;

/// Returns the number in an environment variable, or the default.
pub fn number_from_env(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

impl Process {
    /// Kills or pauses the process, or cuts its links in one direction or in both.
    pub fn inject_fault(&mut self, network: &Network, rng: &mut Rng) -> Result<()> {
        let cut = |from: &str, to: &str| {
            network.cut(Cut {
                from: from.into(),
                to: to.into(),
                shard: None,
            });
        };
        match rng.u8(..6) {
            0 | 1 => return self.server.kill(),
            2 => return self.server.pause(true),
            3 => cut(&self.name, ""),
            4 => cut("", &self.name),
            _ => {
                cut(&self.name, "");
                cut("", &self.name);
            }
        }
        Ok(())
    }
}

impl Deployment {
    /// Restores all links, resumes each paused process, and restarts each dead process.
    pub fn heal(&mut self) -> Result<()> {
        self.network.heal();
        for process in self.members.iter_mut().chain(&mut self.coordinators) {
            if process.server.is_running()? {
                process.server.pause(false)?;
            } else {
                let log = process.server.log()?;
                assert!(
                    !log.contains("panicked") && !log.contains("ERROR cannot"),
                    "{log}"
                );
                process.server.restart()?;
            }
        }
        Ok(())
    }

    /// Injects a fault into the primary, and often into another process too, and then heals them.
    /// It does not wait for the group to recover.
    fn run_fault_round(&mut self, rng: &mut Rng) -> Result<()> {
        let pause = |rng: &mut Rng| sleep(Duration::from_millis(rng.u64(..400)));
        let observer = rng.usize(..3);
        let before = self.failovers(observer)?;
        let primary = self.primary(observer)?.unwrap();
        pause(rng);
        // Each replica falls behind on another shard, so that neither has every record.
        if rng.bool() {
            for shard in 0..SHARDS {
                let replica = &self.members[(primary + 1 + usize::from(shard)) % 3];
                self.cut(&self.members[primary].name, &replica.name, Some(shard));
            }
            pause(rng);
        }
        self.members[primary].inject_fault(&self.network, rng)?;
        pause(rng);
        match rng.u8(..6) {
            0 | 1 => self.coordinators[(observer + rng.usize(1..3)) % 3]
                .inject_fault(&self.network, rng)?,
            2 => self.members[(primary + rng.usize(1..3)) % 3].inject_fault(&self.network, rng)?,
            _ => {}
        }
        let start = Instant::now();
        while self.failovers(observer)? == before && start.elapsed() < Duration::from_secs(2) {
            sleep(Duration::from_millis(25));
        }
        if rng.bool() {
            pause(rng);
        }
        self.heal()
    }
}

#[test]
fn no_confirmed_write_is_lost_in_failovers_under_faults() -> Result<()> {
    let failovers = number_from_env("RUVIO_FAILOVERS", 6);
    let seed = number_from_env("RUVIO_FAILOVER_SEED", 1);
    let mut rng = Rng::with_seed(seed);
    let mut group = Deployment::start("down_after_ms = 600")?;
    let load = Load::start(&group.addresses());
    let mut rounds = 0;
    while group.failovers(0)? < failovers as usize {
        group.run_fault_round(&mut rng)?;
        rounds += 1;
        if rounds % 20 == 0 {
            assert!(
                group.failovers(0)? > rounds / 10,
                "the group has stopped failing over"
            );
        }
    }
    let mut history = load.finish();
    let primary = &group.members[group.await_health()?];
    let broken = history.check(|_| primary.server.connect())?;
    if broken.is_some() {
        group.print_logs();
    }
    assert_eq!(broken, None, "seed {seed}");
    assert!(!history.items.is_empty());
    let writes = history.items.len();
    let failovers = group.failovers(0)?;
    println!("{writes} acknowledged writes, {failovers} failovers, {rounds} rounds");
    Ok(())
}

/// Kills the primary and the only replica that has the last writes, runs `meanwhile`, and brings
/// both back. Returns the guarantee that was broken, if one was.
fn lose_both_copies(
    settings: &str,
    meanwhile: impl Fn(&Deployment, usize) -> Result<()>,
) -> Result<Option<String>> {
    let mut group = Deployment::start_small(settings)?;
    let primary = group.await_health()?;
    let [informed, behind] = [1, 2].map(|offset| (primary + offset) % 3);
    let before = group.failovers(0)?;
    for other in [primary, informed] {
        group.cut_members(other, behind);
    }
    let load = Load::start(&group.addresses());
    let mut client = group.members[informed].server.connect()?;
    poll("some writes", || {
        Ok(matches!(ask(&mut client, "LLEN {b}list")?, Reply::Integer(20..)).then_some(()))
    })?;
    for member in [primary, informed] {
        group.members[member].server.kill()?;
    }
    meanwhile(&group, before)?;
    group.heal()?;
    let mut history = load.finish();
    let primary = &group.members[group.await_health()?];
    history.check(|_| primary.server.connect())
}

#[test]
fn a_rule_that_promotes_without_a_quorum_is_caught_losing_writes() -> Result<()> {
    let promoted = |group: &Deployment, before| group.await_failovers(0, before + 1);
    let broken = lose_both_copies("unclean_failover = true", promoted)?;
    assert!(broken.unwrap().contains("is lost"));
    Ok(())
}

#[test]
fn the_group_waits_for_a_member_that_may_have_the_only_copy() -> Result<()> {
    let waits = |group: &Deployment, before| {
        group.await_blocked_failover("1/3")?;
        sleep(Duration::from_secs(3));
        assert_eq!(group.failovers(0)?, before);
        Ok(())
    };
    assert_eq!(lose_both_copies("", waits)?, None);
    Ok(())
}

#[test]
fn an_operator_can_force_a_failover_that_loses_writes() -> Result<()> {
    let forces = |group: &Deployment, _| {
        group.await_blocked_failover("1/3")?;
        poll("the promotion", || {
            let mut leader = group.coordinators[group.leader()?].server.connect()?;
            let reply = ask(&mut leader, "COORDINATOR FAILOVER main FORCE")?;
            Ok(matches!(reply, Reply::Bulk(_)).then_some(()))
        })
    };
    assert!(lose_both_copies("", forces)?.unwrap().contains("is lost"));
    Ok(())
}

#[test]
fn a_candidate_catches_up_even_from_a_log_that_is_gone() -> Result<()> {
    // The lease also limits how long a replica may lag, which these large writes must not reach.
    let mut group = Deployment::start_small("primary_lease_ms = 4000")?;
    let primary = group.await_health()?;
    let before = group.failovers(0)?;
    let replicas = [1, 2].map(|offset| (primary + offset) % 3);
    for (shard, replica) in (0..).zip(replicas) {
        group.cut(
            &group.members[primary].name,
            &group.members[replica].name,
            Some(shard),
        );
    }
    let mut client = group.members[primary].server.connect()?;
    for _ in 0..4 {
        for key in ["{a}", "{b}"].repeat(10) {
            client.call(&["RPUSH", key, &"x".repeat(10_000)])?;
        }
        expect(&mut client, "WAIT 1 0 => 1");
        for replica in replicas {
            expect(&mut group.members[replica].server.connect()?, "SAVE => OK");
        }
    }
    group.members[primary].server.kill()?;
    group.await_failovers(0, before + 1)?;
    group.heal()?;
    let new = &group.members[group.await_health()?].server;
    expect(&mut new.connect()?, "LLEN {a} => 40\nLLEN {b} => 40");
    Ok(())
}

#[test]
fn a_member_that_was_wiped_does_not_count_for_having_copied_another_replica() -> Result<()> {
    let mut group = Deployment::start_small("")?;
    let primary = group.await_health()?;
    let before = group.failovers(0)?;
    let [wiped, behind] = [1, 2].map(|offset| (primary + offset) % 3);
    group.members[behind].server.kill()?;
    expect(
        &mut group.members[primary].server.connect()?,
        "SET kept 1 => OK\nWAIT 1 0 => 1",
    );
    for member in [primary, wiped] {
        group.members[member].server.kill()?;
    }
    // The copy even has the other replica's identity.
    let [source, target] = [behind, wiped].map(|member| group.members[member].data_dir());
    std::fs::remove_dir_all(&target)?;
    copy_dir(&source, &target)?;
    for member in [behind, wiped] {
        group.members[member].server.restart()?;
    }
    group.await_blocked_failover("2/3")?;
    sleep(Duration::from_secs(1));
    assert_eq!(group.failovers(0)?, before);
    group.heal()?;
    expect(
        &mut group.members[group.await_health()?].server.connect()?,
        "GET kept => 1",
    );
    Ok(())
}

#[test]
fn a_primary_that_has_restarted_does_not_lead_the_same_generation_again() -> Result<()> {
    let mut group = Deployment::start_small(NO_TIMEOUTS)?;
    let generation = |group: &Deployment| {
        let report = group.members[group.await_health()?].ask("RUVIO REPORT")?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let generations = report["lineage"]["generations"].as_array().unwrap();
        Ok::<_, std::io::Error>(generations.last().unwrap()["number"].as_u64().unwrap())
    };
    let before = generation(&group)?;
    group.members[0].server.restart()?;
    group.await_failovers(0, 1)?;
    assert!(generation(&group)? > before);
    Ok(())
}
