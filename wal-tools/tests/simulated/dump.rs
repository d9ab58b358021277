//! `dump` shows every record to a search, and only one unbroken timeline to a replay.

use std::ops::RangeInclusive;

use super::*;

fn dump(fixture: &Fixture, options: DumpOptions) -> Result<Vec<Cursor>> {
    dump_cursors(&fixture.tools, BACKUP, &options)
}

fn between(from: Option<&Cursor>, to: Option<&Cursor>) -> DumpOptions {
    DumpOptions {
        from: from.copied(),
        to: to.copied(),
        ..DumpOptions::default()
    }
}

fn replayed() -> DumpOptions {
    DumpOptions {
        for_replay: true,
        ..DumpOptions::default()
    }
}

fn cursors(generation_of: Cursor, sequences: RangeInclusive<u64>) -> Vec<Cursor> {
    let cursor = |sequence| Cursor {
        sequence,
        ..generation_of
    };
    sequences.map(cursor).collect()
}

#[test]
fn a_gap_is_passed_in_a_search_and_refused_in_a_replay() {
    let mut rig = without_retention();
    let fixture = Fixture::beside(&rig);
    write(&mut rig, 0..10);
    fixture.back_up().unwrap();
    for _ in 0..3 {
        write(&mut rig, 0..100);
        save(&mut rig);
    }
    let resumed = fixture.back_up().unwrap().restorable[1].from.cursor;
    let early = cursors(resumed, 1..=10);
    let late = cursors(resumed, resumed.sequence + 1..=310);
    assert_eq!(
        dump(&fixture, between(None, None)).unwrap(),
        [&early[..], &late].concat()
    );
    assert_eq!(
        dump(&fixture, between(early.get(4), early.last())).unwrap(),
        early[5..]
    );
    assert_eq!(dump(&fixture, between(Some(&resumed), None)).unwrap(), late);
    assert_eq!(
        dump(&fixture, between(early.get(4), None)).unwrap(),
        [&early[5..], &late].concat()
    );
    for from in [early.get(4), early.last(), None] {
        let options = DumpOptions {
            for_replay: true,
            ..between(from, None)
        };
        assert_refused(dump(&fixture, options), "does not cover the 200 records");
    }
}

#[test]
fn abandoned_records_show_in_a_search_and_stay_out_of_a_replay() {
    let mut rig = with_retention();
    write(&mut rig, 0..20);
    let fixture = Fixture::after_stop(rig);
    let old = cursors(fixture.back_up().unwrap().shards[0].cursor, 1..=20);
    fixture.remove_all(DATA);
    fixture
        .tools
        .restore(BACKUP.as_ref(), DATA.as_ref(), RecoveryTarget::To(old[9]))
        .unwrap();
    write(&mut fixture.start_in(DATA).unwrap(), 0..15);
    let new = cursors(fixture.back_up().unwrap().shards[0].cursor, 11..=25);

    for (options, expected) in [
        (between(None, None), [&old[..], &new]),
        (replayed(), [&old[..10], &new]),
        (between(None, new.get(4)), [&old[..10], &new[..5]]),
        (between(old.get(4), None), [&old[5..10], &new]),
        (between(old.get(14), None), [&old[15..], &[]]),
        (between(None, old.get(14)), [&old[..15], &[]]),
    ] {
        assert_eq!(dump(&fixture, options).unwrap(), expected.concat());
    }
    assert_refused(
        dump(&fixture, between(old.get(14), new.last())),
        "does not cover",
    );
}

#[test]
fn an_export_of_some_keys_stops_at_a_flush() {
    let mut rig = with_retention();
    rig.ask("SET a 1");
    rig.ask("FLUSHDB");
    let fixture = Fixture::beside(&rig);
    fixture.back_up().unwrap();
    let pattern = Some(b"a".into());
    assert_refused(
        dump(
            &fixture,
            DumpOptions {
                pattern,
                ..replayed()
            },
        ),
        "flush or swap",
    );
}
