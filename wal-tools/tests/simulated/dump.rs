use std::ops::RangeInclusive;

use super::*;

fn dump(bench: &Bench, selection: Selection) -> Result<Vec<Cursor>> {
    dump_cursors(&bench.tools, BACKUP, &selection)
}

fn between(from: Option<&Cursor>, to: Option<&Cursor>) -> Selection {
    Selection {
        from: from.copied(),
        to: to.copied(),
        ..Selection::default()
    }
}

fn replayed() -> Selection {
    Selection {
        is_replayed: true,
        ..Selection::default()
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
    let mut rig = forgetful();
    let bench = Bench::beside(&rig);
    write(&mut rig, 0..10);
    bench.back_up().unwrap();
    for _ in 0..3 {
        write(&mut rig, 0..100);
        save(&mut rig);
    }
    let resumed = bench.back_up().unwrap().restorable[1].from.cursor;
    let (early, late) = (
        cursors(resumed, 1..=10),
        cursors(resumed, resumed.sequence + 1..=310),
    );
    assert_eq!(
        dump(&bench, between(None, None)).unwrap(),
        [&early[..], &late].concat()
    );
    assert_eq!(
        dump(&bench, between(early.get(4), early.last())).unwrap(),
        early[5..]
    );
    assert_eq!(dump(&bench, between(Some(&resumed), None)).unwrap(), late);
    for selection in [
        between(early.get(4), None),
        between(early.last(), None),
        replayed(),
    ] {
        assert_refused(dump(&bench, selection), "breaks off after");
    }
}

#[test]
fn abandoned_records_show_in_a_search_and_stay_out_of_a_replay() {
    let mut rig = retentive();
    write(&mut rig, 0..20);
    let bench = Bench::after_stop(rig);
    let old = cursors(bench.back_up().unwrap().shards[0].cursor, 1..=20);
    bench.remove_all(DATA);
    (bench
        .tools
        .restore(BACKUP.as_ref(), DATA.as_ref(), Target::To(old[9])))
    .unwrap();
    write(&mut bench.start_in(DATA).unwrap(), 0..15);
    let new = cursors(bench.back_up().unwrap().shards[0].cursor, 11..=25);

    for (selection, expected) in [
        (between(None, None), [&old[..], &new]),
        (replayed(), [&old[..10], &new]),
        (between(None, new.get(4)), [&old[..10], &new[..5]]),
        (between(old.get(4), None), [&old[5..10], &new]),
        (between(old.get(14), None), [&old[15..], &[]]),
        (between(None, old.get(14)), [&old[..15], &[]]),
    ] {
        assert_eq!(dump(&bench, selection).unwrap(), expected.concat());
    }
    assert_refused(
        dump(&bench, between(old.get(14), new.last())),
        "does not cover",
    );
}

#[test]
fn an_export_of_some_keys_stops_at_a_flush() {
    let mut rig = retentive();
    rig.ask("SET a 1");
    rig.ask("FLUSHDB");
    let bench = Bench::beside(&rig);
    bench.back_up().unwrap();
    let pattern = Some(b"a".into());
    assert_refused(
        dump(
            &bench,
            Selection {
                pattern,
                ..replayed()
            },
        ),
        "flush or swap",
    );
}
