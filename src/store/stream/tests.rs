use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::record::{Cause, Change, Expiry, Op, StreamEntry, StringEdit};
use crate::store::apply::Misfit;
use crate::store::{Entry, Keyspace, Value};

static TEXT: [u8; 70_000] = [7; 70_000];

#[derive(Clone, Default)]
struct Model {
    entries: Vec<StreamEntry<'static>>,
    counters: Counters,
}

/// Ids by number, three to a millisecond.
fn id(number: u64) -> StreamId {
    StreamId {
        ms: number / 3 * 100,
        seq: number % 3,
    }
}

fn view(entry: &Entry) -> &Stream {
    match entry.value() {
        Value::Stream(stream) => stream,
        _ => panic!("not a stream"),
    }
}

fn check(entry: &Entry, model: &Model, (first, last): (StreamId, StreamId)) {
    let stream = view(entry);
    assert_eq!(
        (stream.len(), stream.counters),
        (model.entries.len(), model.counters)
    );
    let owned = |item| (Item::clone(&item).id, Item::pairs(item).collect::<Vec<_>>());
    assert!(
        stream
            .range(id(0), id(9999))
            .map(owned)
            .eq(model.entries.clone())
    );
    let ids = model.entries.iter().map(|(id, _)| *id);
    let inside = ids.clone().filter(|id| (first..=last).contains(id));
    assert!(
        stream
            .range(first, last)
            .rev()
            .map(|item| item.id)
            .eq(inside.rev())
    );
    let oldest: Vec<_> = ids.take_while(|id| *id < last).take(20).collect();
    assert_eq!(
        stream.oldest(20, |id| id < last),
        (oldest.len(), oldest.last().copied())
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn edits_match_a_model_and_can_be_described_and_reverted(
        rounds in vec((
            0..6u8,
            vec(prop_oneof![40 => 0..9usize, 20 => 240..900usize, 1 => Just(TEXT.len())], 1..12),
            vec(0..1000u64, 2..12),
        ), 1..30)
    ) {
        let (mut entry, mut model, mut top) = (empty(b"key"), Model::default(), 0);
        let mut history = vec![];
        for (kind, sizes, places) in rounds {
            let ids: Vec<_> = places.iter().map(|place| id(place * (top + 2) / 1000)).collect();
            let (before, bounds) = (model.clone(), (ids[0], ids[1]));
            let edit = match kind {
                0 => {
                    model.entries.retain(|(id, _)| *id > bounds.0);
                    StreamEdit::Trim { through: bounds.0 }
                }
                1 | 2 => {
                    for (id, _) in model.entries.extract_if(.., |(id, _)| ids.contains(id)) {
                        model.counters.max_deleted_id = model.counters.max_deleted_id.max(id);
                    }
                    StreamEdit::Remove(ids)
                }
                _ => {
                    let added: Vec<_> = sizes.iter().map(|size| {
                        top += 1;
                        (id(top), vec![(&TEXT[..size % 5], &TEXT[..*size]); 1 + size % 2])
                    }).collect();
                    model.entries.extend(added.clone());
                    model.counters.last_id = id(top);
                    model.counters.entries_added = top;
                    StreamEdit::Add(added)
                }
            };
            let mut steps = vec![];
            apply(&mut entry, &edit, Some(&mut steps)).unwrap();
            check(&entry, &model, bounds);
            history.push((steps, before, bounds));
        }
        let mut copy = empty(b"key");
        view(&entry).describe(|edit| apply(&mut copy, &edit, None).unwrap());
        check(&copy, &model, (id(3), id(top)));
        for (steps, before, bounds) in history.into_iter().rev() {
            steps.into_iter().rev().for_each(|step| revert(&mut entry, step));
            check(&entry, &before, bounds);
        }
    }
}

#[test]
fn ops_that_do_not_fit_are_refused() {
    let add = |number| Change::from(StreamEdit::Add(vec![(id(number), vec![(b"f", b"v")])]));
    let counters = |last, entries_added, deleted| {
        Change::from(StreamEdit::SetCounters {
            last_id: id(last),
            entries_added,
            max_deleted_id: id(deleted),
        })
    };
    let string = StringEdit::Set {
        value: b"",
        expiry: Expiry::Never,
    };
    for (changes, misfit) in [
        (vec![add(0)], Misfit::OutOfRange),
        (vec![add(5), add(5)], Misfit::OutOfRange),
        (
            vec![StreamEdit::Add(vec![(id(1), vec![])]).into()],
            Misfit::OutOfRange,
        ),
        (vec![counters(5, u64::MAX, 0), add(6)], Misfit::OutOfRange),
        (vec![add(5), counters(4, 1, 0)], Misfit::OutOfRange),
        (vec![add(5), counters(5, 0, 0)], Misfit::OutOfRange),
        (vec![counters(5, 1, 6)], Misfit::OutOfRange),
        (
            vec![StreamEdit::Trim { through: id(1) }.into()],
            Misfit::Missing,
        ),
        (
            vec![StreamEdit::Remove(vec![id(1)]).into()],
            Misfit::Missing,
        ),
        (vec![string.into(), add(1)], Misfit::WrongType),
    ] {
        let mut keyspace = Keyspace::default();
        let outcome = changes.iter().cloned().try_for_each(|change| {
            let op = Op {
                cause: Cause::Command,
                db: 0,
                key: b"key",
                change,
            };
            crate::store::apply(&mut keyspace, &op, None)
        });
        assert_eq!(outcome, Err(misfit), "{changes:?}");
    }
}
