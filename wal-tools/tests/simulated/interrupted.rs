//! Each subcommand that writes is interrupted at every step, in every way.

use super::*;
use ruvio::testing::chosen_seeds;

/// Runs `work` with each call failing in turn, with a kill and a power cut at each, and with ever
/// more free space. After each, `check` gets the disk, and is told whether the work said it was done.
fn interrupt(start: &Fixture, work: impl Fn(&Fixture) -> Result, check: impl Fn(&Fixture, bool)) {
    interrupt_every(1, start, work, check);
}

/// Interrupts long work as `interrupt` does, but only at every `stride`th step unless
/// `RUVIO_CRASH_SEEDS` asks for a long run.
pub fn interrupt_every(
    stride: usize,
    start: &Fixture,
    work: impl Fn(&Fixture) -> Result,
    check: impl Fn(&Fixture, bool),
) {
    let stride = chosen_seeds().map_or(stride, |_| 1);
    let whole = start.copy();
    let first_call = whole.disk.state().calls + 1;
    work(&whole).unwrap();
    let last_call = whole.disk.state().calls;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut check_after = |fixture: Fixture, outcome: Result| {
        fixture.disk.state().faults.capacity = None;
        for disk in [
            fixture.disk.after_kill(),
            fixture.disk.after_power_cut(&mut rng),
        ] {
            let after = Fixture::new(disk, &start.clock);
            check(&after, outcome.is_ok());
            if outcome.is_err() {
                // A failure in the very last step leaves the work done, and a restore says so.
                if let Err(error) = work(&after) {
                    assert!(error.to_string().contains("is not empty"), "{error}");
                }
                check(&after, true);
            }
        }
    };
    for call in (first_call..=last_call + 1).rev().step_by(stride) {
        for is_final in [true, false] {
            println!("call {call}, final: {is_final}");
            let fixture = start.copy();
            if is_final {
                fixture.disk.state().faults.fail_from_call = Some(call)
            } else {
                fixture.disk.state().faults.fail_call = Some(call)
            }
            let outcome = work(&fixture);
            check_after(fixture, outcome);
        }
    }
    let start = start.copy();
    start.disk.remove_reserves();
    let used = start.disk.state().used_bytes();
    for free in (0..).step_by(150 * stride) {
        let fixture = start.copy();
        fixture.disk.state().faults.capacity = Some(used + free);
        let outcome = work(&fixture);
        let is_done = outcome.is_ok();
        assert!(free > 0 || !is_done);
        check_after(fixture, outcome);
        if is_done {
            break;
        }
    }
}

fn with_some_history() -> Rig {
    let mut rig = without_retention();
    for _ in 0..2 {
        write(&mut rig, 0..45);
        save(&mut rig);
    }
    write(&mut rig, 0..10);
    rig
}

#[test]
fn an_interrupted_first_backup_is_recognised() {
    let rig = with_some_history();
    let back_up = |fixture: &Fixture| fixture.back_up().map(drop);
    interrupt(
        &Fixture::beside(&rig),
        back_up,
        |fixture, is_done| match fixture.restored(BACKUP, RecoveryTarget::Latest) {
            Ok(digest) => assert_eq!(digest, rig.digest()),
            Err(error) => assert!(!is_done && !error.is_damage(), "{error}"),
        },
    );
}

#[test]
fn an_interrupted_backup_leaves_the_one_before_it() {
    let mut rig = with_retention();
    let fixture = Fixture::beside(&rig);
    // The next run merges pieces, takes a snapshot, and drops what is older.
    for number in 0..31 {
        write(&mut rig, number..number + 1);
        fixture.back_up().unwrap();
    }
    let earlier = rig.digest();
    save(&mut rig);
    rig.clock.advance_ms(5000);
    write(&mut rig, 31..40);
    let back_up = |fixture: &Fixture| fixture.back_up_from(DATA, Some(1000)).map(drop);
    interrupt(&fixture, back_up, |fixture, is_done| {
        fixture.assert_healthy(BACKUP);
        let digest = fixture
            .tools
            .digest(BACKUP.as_ref(), RecoveryTarget::Latest)
            .unwrap()
            .remove(0)
            .digest;
        assert!(digest == rig.digest() || (digest == earlier && !is_done));
    });
}

#[test]
fn an_interrupted_restore_is_never_served() {
    let rig = with_some_history();
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);
    let restore = |fixture: &Fixture| {
        let restored =
            fixture
                .tools
                .restore(DATA.as_ref(), RESTORED.as_ref(), RecoveryTarget::Latest);
        restored.map(drop)
    };
    interrupt(&fixture, restore, |fixture, is_done| {
        let has_begun = !fixture.paths(RESTORED, "").is_empty();
        match fixture.served(RESTORED) {
            Ok(served) => assert!(served == digest || !(has_begun || is_done)),
            Err(error) => assert!(!is_done && error.to_string().contains("did not finish")),
        }
    });
}

#[test]
fn an_interrupted_compaction_loses_nothing() {
    let rig = with_some_history();
    let compact = |fixture: &Fixture| fixture.tools.compact(DATA.as_ref()).map(drop);
    interrupt(&Fixture::beside(&rig), compact, |fixture, _| {
        assert_eq!(fixture.served(DATA).unwrap(), rig.digest());
    });
}

#[test]
fn an_interrupted_repair_loses_nothing() {
    let mut rig = with_retention();
    write(&mut rig, 0..30);
    let kept = rig.digest();
    write(&mut rig, 30..80);
    let whole = rig.digest();
    let fixture = Fixture::after_stop(rig);
    fixture.back_up().unwrap();
    fixture.damage_record(DATA, "item:30");
    let originals = fixture.disk.files();
    for (other, digest) in [(Some(BACKUP), &whole), (None, &kept)] {
        let repair = |fixture: &Fixture| fixture.repair(other, other.is_none()).map(drop);
        interrupt(&fixture, repair, |fixture, is_done| {
            match fixture.served(DATA) {
                Ok(served) => assert_eq!(&served, digest),
                Err(error) => assert!(!is_done, "{error}"),
            }
            let files = fixture.disk.files();
            assert!(
                originals
                    .values()
                    .all(|old| files.values().any(|now| now == old))
            );
        });
    }
}
