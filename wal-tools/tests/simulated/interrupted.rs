//! Each tool that writes, stopped at every step in every way.

use super::*;

/// Runs `work` with each call failing in turn, with a kill and a power cut at each, and with ever
/// more free space. After each, `check` gets the disk, and is told whether the work said it was done.
fn interrupt(start: &Bench, work: impl Fn(&Bench) -> Result, check: impl Fn(&Bench, bool)) {
    interrupt_every(1, start, work, check);
}

/// The same for long work, at only every `stride`th step unless the run is to be a long one.
pub fn interrupt_every(
    stride: usize,
    start: &Bench,
    work: impl Fn(&Bench) -> Result,
    check: impl Fn(&Bench, bool),
) {
    let stride = ruvio::testing::chosen_seeds().map_or(stride, |_| 1);
    let whole = start.copy();
    let first_call = whole.disk.state().calls + 1;
    work(&whole).unwrap();
    let last_call = whole.disk.state().calls;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut check_after = |bench: Bench, outcome: Result| {
        bench.disk.state().faults.capacity = None;
        for disk in [
            bench.disk.after_kill(),
            bench.disk.after_power_cut(&mut rng),
        ] {
            let after = Bench::new(disk, &start.clock);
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
            let bench = start.copy();
            match is_final {
                true => bench.disk.state().faults.fail_from_call = Some(call),
                false => bench.disk.state().faults.fail_call = Some(call),
            }
            let outcome = work(&bench);
            check_after(bench, outcome);
        }
    }
    let start = start.copy();
    start.disk.remove_reserves();
    let used = start.disk.state().used_bytes();
    for free in (0..).step_by(150 * stride) {
        let bench = start.copy();
        bench.disk.state().faults.capacity = Some(used + free);
        let outcome = work(&bench);
        let is_done = outcome.is_ok();
        assert!(free > 0 || !is_done);
        check_after(bench, outcome);
        if is_done {
            break;
        }
    }
}

fn with_some_history() -> Rig {
    let mut rig = forgetful();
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
    let back_up = |bench: &Bench| bench.back_up().map(drop);
    interrupt(&Bench::beside(&rig), back_up, |bench, is_done| match bench
        .restored(BACKUP, Target::Latest)
    {
        Ok(digest) => assert_eq!(digest, rig.digest()),
        Err(error) => assert!(!is_done && !error.is_damage(), "{error}"),
    });
}

#[test]
fn an_interrupted_backup_leaves_the_one_before_it() {
    let mut rig = retentive();
    let bench = Bench::beside(&rig);
    // The next run merges pieces, takes a snapshot, and drops what is older.
    for number in 0..31 {
        write(&mut rig, number..number + 1);
        bench.back_up().unwrap();
    }
    let earlier = rig.digest();
    save(&mut rig);
    rig.clock.advance_ms(5000);
    write(&mut rig, 31..40);
    let back_up = |bench: &Bench| bench.back_up_from(DATA, Some(1000)).map(drop);
    interrupt(&bench, back_up, |bench, is_done| {
        bench.assert_healthy(BACKUP);
        let digest = bench
            .tools
            .digest(BACKUP.as_ref(), Target::Latest)
            .unwrap()
            .remove(0)
            .digest;
        assert!(digest == rig.digest() || (digest == earlier && !is_done));
    });
}

#[test]
fn an_interrupted_restore_is_never_served() {
    let rig = with_some_history();
    let (digest, bench) = (rig.digest(), Bench::after_stop(rig));
    let restore = |bench: &Bench| {
        let restored = (bench.tools).restore(DATA.as_ref(), RESTORED.as_ref(), Target::Latest);
        restored.map(drop)
    };
    interrupt(&bench, restore, |bench, is_done| {
        let has_begun = !bench.paths(RESTORED, "").is_empty();
        match bench.served(RESTORED) {
            Ok(served) => assert!(served == digest || !(has_begun || is_done)),
            Err(error) => assert!(!is_done && error.to_string().contains("did not finish")),
        }
    });
}

#[test]
fn an_interrupted_compaction_loses_nothing() {
    let rig = with_some_history();
    let compact = |bench: &Bench| bench.tools.compact(DATA.as_ref()).map(drop);
    interrupt(&Bench::beside(&rig), compact, |bench, _| {
        assert_eq!(bench.served(DATA).unwrap(), rig.digest());
    });
}

#[test]
fn an_interrupted_repair_loses_nothing() {
    let mut rig = retentive();
    write(&mut rig, 0..30);
    let kept = rig.digest();
    write(&mut rig, 30..80);
    let (whole, bench) = (rig.digest(), Bench::after_stop(rig));
    bench.back_up().unwrap();
    bench.damage_record(DATA, "item:30");
    let originals = bench.disk.files();
    for (other, digest) in [(Some(BACKUP), &whole), (None, &kept)] {
        let repair = |bench: &Bench| bench.repair(other, other.is_none()).map(drop);
        interrupt(&bench, repair, |bench, is_done| {
            match bench.served(DATA) {
                Ok(served) => assert_eq!(&served, digest),
                Err(error) => assert!(!is_done, "{error}"),
            }
            let files = bench.disk.files();
            assert!(
                originals
                    .values()
                    .all(|old| files.values().any(|now| now == old))
            );
        });
    }
}
