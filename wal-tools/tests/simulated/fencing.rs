//! Each fencing token is above all earlier ones, whatever has happened between them.

use super::*;
use ruvio::testing::Outcome;
use ruvio::testing::conversation::words;

const HOUR_MS: i64 = 3_600_000;

#[derive(Default)]
struct Fence(u64);

impl Fence {
    #[track_caller]
    fn pass(&mut self, reply: &str) {
        let token = reply.parse().unwrap();
        assert!(
            token > self.0 && token < 1 << 53,
            "{token} after {}",
            self.0
        );
        self.0 = token;
    }

    /// Checks that a new token is higher than the last. The lease must be free, and is left free.
    #[track_caller]
    fn check(&mut self, rig: &mut Rig) {
        self.pass(&rig.ask("LEASE l 100"));
        assert_eq!(rig.ask(&format!("RELEASE l {}", self.0)), "1");
    }
}

#[test]
fn tokens_rise_however_a_lease_ends_and_whatever_the_clock_does() {
    for durability in [
        Durability::Always,
        Durability::Everysec,
        Durability::Snapshot,
    ] {
        let mut rig = Rig::new(config(durability));
        let mut fence = Fence::default();
        for (step, ending) in ["PEXPIRE l 0", "DEL l", "FLUSHALL", "SWAPDB 0 1"]
            .into_iter()
            .enumerate()
        {
            fence.pass(&rig.ask("SEMAPHORE l 1 100"));
            rig.ask(ending);
            fence.pass(&rig.ask("LEASE l 100"));
            rig.clock.advance_ms(HOUR_MS);
            fence.check(&mut rig);
            rig.clock.advance_ms(-2 * HOUR_MS);
            fence.check(&mut rig);
            if step % 2 == 0 {
                save(&mut rig);
            }
            rig = rig.kill_and_restart();
            fence.check(&mut rig);
        }
    }
}

#[test]
fn a_power_cut_can_lose_a_grant_but_not_its_floor() {
    let mut rig = Rig::new(config(Durability::Everysec));
    let mut fence = Fence::default();
    let mut lost = 0;
    for seed in 0..20 {
        fence.pass(&rig.ask("LEASE l 100"));
        rig.clock.advance_ms(-HOUR_MS);
        rig = rig
            .start_on(
                rig.disk
                    .after_power_cut(&mut fastrand::Rng::with_seed(seed)),
            )
            .unwrap();
        lost += u32::from(rig.ask("DEL l") == "0");
        fence.check(&mut rig);
    }
    assert!(lost > 0);
}

#[test]
fn only_the_first_grant_waits_for_a_sync_however_long_that_takes() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 32 << 20,
        ..config(Durability::Snapshot)
    });
    let mut session = rig.connect();
    let lease = words("LEASE l 1");
    rig.ask("SET first 1");
    assert_eq!(rig.execute(&mut session, lease.borrow()), Outcome::Stalled);
    rig.settle();
    for round in 0..110_000 {
        rig.clock.advance_ms(if round == 0 { HOUR_MS } else { 1 });
        assert_eq!(rig.execute(&mut session, lease.borrow()), Outcome::Done);
        if round % 10_000 == 0 {
            rig.settle();
        }
    }
    assert!(session.reply.bytes().ends_with(b":1800000000110000\r\n"));
}

#[test]
fn no_token_is_given_if_its_floor_cannot_be_synced() {
    let mut rig = Rig::new(config(Durability::Everysec));
    rig.ask("SET first 1");
    rig.disk.state().faults.fail_sync_of = Some(".wal");
    assert!(rig.ask("LEASE l 100").starts_with("-MISCONF"));
    assert_eq!(rig.ask("EXISTS l"), "0");
}

#[test]
fn tokens_rise_across_restarts_that_store_nothing() {
    let clock = TestClock::new();
    let disk = SimDisk::default();
    let mut fence = Fence::default();
    for durability in [
        Durability::Memory,
        Durability::Memory,
        Durability::Always,
        Durability::Memory,
    ] {
        let mut rig = Rig::open(config(durability), disk.clone(), clock.clone()).unwrap();
        for _ in 0..100 {
            fence.check(&mut rig);
        }
        clock.advance_ms(1);
    }
}

fn start_restored(fixture: &Fixture, source: &str, target: RecoveryTarget) -> Rig {
    fixture
        .tools
        .restore(source.as_ref(), RESTORED.as_ref(), target)
        .unwrap();
    fixture.start_in(RESTORED).unwrap()
}

#[test]
fn a_restore_to_an_earlier_moment_keeps_the_highest_floor_of_its_source() {
    for has_snapshot in [false, true] {
        let mut rig = with_retention();
        let mut fence = Fence::default();
        write(&mut rig, 0..3);
        fence.check(&mut rig);
        rig.clock.advance_ms(-HOUR_MS);
        if has_snapshot {
            save(&mut rig);
        }
        fence.check(&mut start_restored(
            &Fixture::after_stop(rig),
            DATA,
            RecoveryTarget::To(record(2)),
        ));
    }
}

#[test]
fn a_restore_from_a_backup_that_lacks_the_last_floor_goes_by_the_clock() {
    let mut rig = with_retention();
    let mut fence = Fence::default();
    fence.check(&mut rig);
    let fixture = Fixture::beside(&rig);
    fixture.back_up().unwrap();
    rig.clock.advance_ms(HOUR_MS);
    fence.check(&mut rig);
    rig = rig.kill_and_restart();
    fence.check(&mut rig);
    rig.clock.advance_ms(1);
    fence.check(&mut start_restored(
        &fixture,
        BACKUP,
        RecoveryTarget::Latest,
    ));
}
