//! The tools work on a history in which the clock was wrong for a while.

use std::time::Duration;

use super::*;

/// Writes one record a second from now. Returns the time half a second after that record, and the
/// digest.
fn tick(rig: &mut Rig) -> (Time, String) {
    rig.clock.advance_ms(999);
    write(rig, 0..1);
    (Time(now(rig).0 + 500_000), rig.digest())
}

/// Sets the clock, while the server runs or while it is down.
fn set_clock(rig: &mut Rig, ms: i64, restarts: bool) {
    rig.clock.jump_ms(ms);
    if restarts {
        *rig = rig.kill_and_restart();
    }
}

/// Checks the moments in the data directory and in a backup of it.
#[track_caller]
fn assert_restores(rig: Rig, moments: &[(Time, String)]) {
    rig.clock.advance_ms(1000);
    let fixture = Fixture::after_stop(rig);
    fixture.back_up().unwrap();
    for source in [DATA, BACKUP] {
        for (index, (time, digest)) in moments.iter().enumerate() {
            let restored = fixture
                .restored(source, RecoveryTarget::Until(*time))
                .unwrap();
            assert_eq!(&restored, digest, "{source}, moment {index}");
        }
    }
}

#[test]
fn every_true_moment_around_a_wrong_clock_can_be_restored() {
    for (jump_ms, restarts) in [YEAR_MS, 60_000, -YEAR_MS]
        .into_iter()
        .flat_map(|ms| [(ms, true), (ms, false)])
    {
        let mut rig = with_retention();
        let mut moments = vec![tick(&mut rig), tick(&mut rig)];
        tick(&mut rig);
        set_clock(&mut rig, jump_ms, restarts);
        tick(&mut rig);
        save(&mut rig);
        set_clock(&mut rig, -jump_ms, restarts);
        moments.extend([tick(&mut rig), tick(&mut rig), tick(&mut rig)]);
        assert_restores(rig, &moments);
    }
}

/// Writes records at 1, 2 and 3 s, sets the clock back, and writes more at 1.5, 2.5, 3.5 and 4.5 s.
fn set_back_once(restarts: bool) -> (Rig, Vec<(Time, String)>) {
    let mut rig = with_retention();
    let mut moments = Vec::new();
    for _ in 0..3 {
        moments.push(tick(&mut rig));
    }
    set_clock(&mut rig, -2500, restarts);
    for _ in 0..4 {
        moments.push(tick(&mut rig));
    }
    (rig, moments)
}

#[test]
fn only_a_time_that_the_clock_ran_through_twice_is_refused() {
    for restarts in [true, false] {
        let (rig, moments) = set_back_once(restarts);
        let fixture = Fixture::after_stop(rig);
        fixture.back_up().unwrap();
        let at = |ms: u64| RecoveryTarget::Until(Time((TestClock::START_MS + ms) * 1000));
        for source in [DATA, BACKUP] {
            for (ms, sequence) in [(1499, 1), (3000, 5), (3500, 6)] {
                let restored = fixture.restored(source, at(ms)).unwrap();
                assert_eq!(restored, moments[sequence - 1].1, "{ms}");
            }
            for (ms, cursors) in [(1500, [1, 4]), (2999, [2, 5])] {
                for sequence in cursors {
                    let cursor = format!("after 1800000000000:0:{sequence} (");
                    assert_refused(fixture.restored(source, at(ms)), &cursor);
                    let restored = fixture.restored(source, RecoveryTarget::To(record(sequence)));
                    assert_eq!(restored.unwrap(), moments[sequence as usize - 1].1);
                }
            }
        }
    }
}

/// Returns the sequence numbers that a dump shows.
fn dumped(fixture: &Fixture, options: DumpOptions) -> Result<Vec<u64>> {
    let cursors = dump_cursors(&fixture.tools, DATA, &options)?;
    Ok(cursors.iter().map(|cursor| cursor.sequence).collect())
}

fn between(since: Option<Time>, until: Option<Time>) -> DumpOptions {
    DumpOptions {
        since,
        until,
        ..DumpOptions::default()
    }
}

#[test]
fn a_dump_shows_the_records_that_were_written_between_two_times() {
    let mut rig = with_retention();
    let (first, _) = tick(&mut rig);
    set_clock(&mut rig, YEAR_MS, true);
    tick(&mut rig);
    save(&mut rig);
    set_clock(&mut rig, -YEAR_MS, true);
    let (third, _) = tick(&mut rig);
    tick(&mut rig);
    let fixture = Fixture::after_stop(rig);
    let shown = |since, until| dumped(&fixture, between(since, until)).unwrap();
    assert_eq!(shown(None, Some(first)), [1]);
    assert_eq!(shown(None, Some(third)), [1, 2, 3]);
    assert_eq!(shown(Some(first), Some(third)), [2, 3]);
    assert_eq!(shown(Some(third), None), [4]);
}

#[test]
fn a_dump_searches_from_the_first_pass_through_a_time_and_does_not_end_at_one_of_two() {
    let fixture = Fixture::after_stop(set_back_once(false).0);
    let twice = Some(Time((TestClock::START_MS + 2700) * 1000));
    assert_eq!(
        dumped(&fixture, between(twice, None)).unwrap(),
        [3, 4, 5, 6, 7]
    );
    let replayed = DumpOptions {
        for_replay: true,
        ..between(twice, None)
    };
    assert_refused(dumped(&fixture, replayed), "more than one moment");
    assert_refused(
        dumped(&fixture, between(None, twice)),
        "more than one moment",
    );
}

#[test]
fn downtime_is_not_a_run_through_a_time() {
    let mut rig = with_retention();
    tick(&mut rig);
    rig.clock.advance_ms(10_000);
    rig = rig.kill_and_restart();
    tick(&mut rig);
    rig.clock.jump_ms(-8000);
    let moments = [tick(&mut rig), tick(&mut rig)];
    assert_restores(rig, &moments);
}

#[test]
fn a_history_that_began_or_was_restored_under_a_clock_that_was_ahead_can_be_restored() {
    let clock = TestClock::new();
    clock.jump_ms(YEAR_MS);
    let disk = SimDisk::default();
    let mut rig = Rig::open(settings(1 << 30), disk, clock).unwrap();
    tick(&mut rig);
    let fixture = Fixture::after_stop(rig);
    let tools = &fixture.tools;
    let target = RecoveryTarget::Latest;
    tools
        .restore(DATA.as_ref(), RESTORED.as_ref(), target)
        .unwrap();
    fixture.clock.jump_ms(-YEAR_MS);
    for dir in [DATA, RESTORED] {
        let mut rig = fixture.start_in(dir).unwrap();
        let (time, digest) = tick(&mut rig);
        tick(&mut rig);
        let found = tools
            .digest(dir.as_ref(), RecoveryTarget::Until(time))
            .unwrap();
        assert_eq!(found[0].digest, digest);
        let range = tools.inspect(dir.as_ref(), false).unwrap().shards[0].restorable[0];
        assert!(
            range.from.time <= now(&rig) && range.to.time == now(&rig),
            "{range}"
        );
    }
}

#[test]
fn a_backup_under_a_clock_that_was_ahead_does_not_claim_later_times() {
    let mut rig = with_retention();
    tick(&mut rig);
    let fixture = Fixture::beside(&rig);
    rig.clock.jump_ms(YEAR_MS);
    fixture.back_up().unwrap();
    rig.clock.jump_ms(-YEAR_MS);
    fixture.back_up().unwrap();
    let (time, _) = tick(&mut rig);
    rig.clock.advance_ms(1000);
    assert_refused(
        fixture.restored(BACKUP, RecoveryTarget::Until(time)),
        "does not cover",
    );
}

#[test]
fn keep_neither_drops_its_window_nor_keeps_everything_because_of_a_wrong_clock() {
    const KEEP_MS: u64 = 6000;
    for (jump_ms, follows) in [(YEAR_MS, false), (-YEAR_MS, false), (60_000, true)] {
        let mut rig = with_retention();
        let fixture = Fixture::beside(&rig);
        let keep = Some(Duration::from_millis(KEEP_MS));
        let open = || {
            fixture
                .tools
                .open_backup(DATA.as_ref(), BACKUP.as_ref(), keep, follows)
        };
        let mut follower = follows.then(|| open().unwrap());
        let mut round = |rig: &mut Rig| {
            let moment = tick(rig);
            save(rig);
            match &mut follower {
                Some(backup) => {
                    backup.waits_for_threads = true;
                    backup.run().unwrap()
                }
                None => fixture.back_up_from(DATA, Some(KEEP_MS)).unwrap(),
            };
            moment
        };
        let moments = Vec::from_iter((0..10).map(|_| round(&mut rig)));
        rig.clock.jump_ms(jump_ms);
        for _ in 0..2 {
            round(&mut rig);
        }
        rig.clock.jump_ms(-jump_ms);
        round(&mut rig);
        for (time, digest) in &moments[6..9] {
            let restored = fixture
                .restored(BACKUP, RecoveryTarget::Until(*time))
                .unwrap();
            assert_eq!(&restored, digest, "{jump_ms}");
        }
        for _ in 0..10 {
            round(&mut rig);
        }
        let inspection = fixture.tools.inspect(BACKUP.as_ref(), false).unwrap();
        let oldest = inspection.shards[0].restorable[0].from.cursor;
        assert!(oldest.sequence > 13, "{jump_ms}: {oldest}");
    }
}
