//! These tests compare a stream with a plain model, and check that edits can be described and
//! undone.

use proptest::collection::vec;
use proptest::prelude::*;

use super::chunk::StreamChunk;
use super::group::GroupConsumer;
use super::state::StreamCounters;
use super::*;
use crate::record::{
    Change, ConsumerTimes, Delivery, Expiry, GroupEdit, GroupPosition, StreamEdit, StreamEntry,
    StreamId, StringEdit,
};
use crate::store::apply::apply_to_new_key;
use crate::store::error::ApplyError;
use crate::store::memory::allocation;
use crate::store::{Entry, Value};

static TEXT: [u8; 70_000] = [7; 70_000];

#[derive(Clone, Default)]
struct Model {
    entries: Vec<StreamEntry<'static>>,
    counters: StreamCounters,
}

/// Returns the id with this number. Three ids share a millisecond.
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

/// Checks that the running sums of memory equal a count from scratch.
fn check_memory(stream: &Stream) {
    let mut bytes: usize = stream.chunks.values().map(StreamChunk::memory_bytes).sum();
    for (name, group) in stream.groups() {
        let consumer_bytes: usize = group.consumers().map(GroupConsumer::memory_bytes).sum();
        assert_eq!(group.consumer_bytes, consumer_bytes);
        bytes +=
            allocation(name.len()) + allocation(size_of::<ConsumerGroup>()) + group.memory_bytes();
    }
    assert_eq!(stream.content_bytes, bytes);
}

fn at(number: u64) -> GroupPosition {
    GroupPosition {
        last_id: id(number),
        entries_read: number.checked_sub(9),
    }
}

/// Checks that groups and consumers agree on what is pending, and returns the stream's facts.
fn checked_facts(entry: &Entry) -> Vec<Vec<u8>> {
    let stream = view(entry);
    let mut facts = vec![];
    check_memory(stream);
    for (_, group) in stream.groups() {
        for consumer in group.consumers() {
            let all = group.pending_from(id(0));
            let own = all.filter(|(owner, _)| *owner == consumer.name());
            assert!(
                own.map(|(_, delivery)| delivery.id)
                    .eq(consumer.pending.iter().copied())
            );
        }
        let owned: usize = group.consumers().map(GroupConsumer::pending_len).sum();
        assert_eq!(owned, group.pending_len());
    }
    stream.facts(|letter, first, second| facts.push([&[letter], first, second].concat()));
    facts
}

fn check(entry: &Entry, model: &Model, (first, last): (StreamId, StreamId)) {
    let stream = view(entry);
    check_memory(stream);
    assert_eq!(
        (stream.len(), stream.counters),
        (model.entries.len(), model.counters)
    );
    let owned = |item| {
        (
            StreamItem::clone(&item).id,
            StreamItem::pairs(item).collect::<Vec<_>>(),
        )
    };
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
        let mut entry = empty(b"key");
        let mut model = Model::default();
        let mut top = 0;
        let mut history = vec![];
        for (kind, sizes, places) in rounds {
            let ids: Vec<_> = places.iter().map(|place| id(place * (top + 2) / 1000)).collect();
            let before = model.clone();
            let bounds = (ids[0], ids[1]);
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
            for step in steps.into_iter().rev() {
                revert(&mut entry, step);
            }
            check(&entry, &before, bounds);
        }
    }

    #[test]
    fn any_group_edit_is_refused_or_can_be_described_and_reverted(
        rounds in vec((0..12u8, 0..2usize, 0..3usize, vec(0..20u64, 1..9)), 1..80)
    ) {
        let mut entry = empty(b"key");
        let mut history = vec![];
        for (kind, group, consumer, numbers) in rounds {
            let name = &TEXT[..group];
            let consumer = &TEXT[..consumer * 20];
            let first = numbers[0];
            let delivery = |number: &u64| Delivery { id: id(*number), time: first, count: *number };
            let edit = match kind {
                0 => GroupEdit::Destroy,
                1 => GroupEdit::RemoveConsumer(consumer),
                2 => GroupEdit::SetPosition(at(first)),
                3 | 4 => GroupEdit::Create(at(first)),
                5..8 => GroupEdit::Acknowledge(vec![id(first)]),
                _ => GroupEdit::Serve {
                    consumer,
                    times: ConsumerTimes { seen: first, active: numbers.get(3).copied() },
                    position: numbers.get(4).copied().map(at),
                    deliveries: numbers[1..].iter().map(delivery).collect(),
                },
            };
            let before = checked_facts(&entry);
            let mut steps = vec![];
            if apply(&mut entry, &StreamEdit::Group { name, edit }, Some(&mut steps)).is_ok() {
                history.push((steps, before));
            }
        }
        let mut copy = empty(b"key");
        view(&entry).describe(|edit| apply(&mut copy, &edit, None).unwrap());
        assert_eq!(checked_facts(&copy), checked_facts(&entry));
        for (steps, before) in history.into_iter().rev() {
            for step in steps.into_iter().rev() {
                revert(&mut entry, step);
            }
            assert_eq!(checked_facts(&entry), before);
        }
        assert_eq!(view(&entry).memory_bytes(), 0);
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
    let group = |edit| Change::from(StreamEdit::Group { name: b"g", edit });
    let create = || group(GroupEdit::Create(at(0)));
    for (changes, error) in [
        (vec![create()], ApplyError::Missing),
        (vec![add(1), create(), create()], ApplyError::OutOfRange),
        (vec![add(1), group(GroupEdit::Destroy)], ApplyError::Missing),
        (
            vec![add(1), create(), group(GroupEdit::RemoveConsumer(b"c"))],
            ApplyError::Missing,
        ),
        (
            vec![add(1), create(), group(GroupEdit::Acknowledge(vec![id(1)]))],
            ApplyError::Missing,
        ),
        (vec![add(0)], ApplyError::OutOfRange),
        (vec![add(5), add(5)], ApplyError::OutOfRange),
        (
            vec![StreamEdit::Add(vec![(id(1), vec![])]).into()],
            ApplyError::OutOfRange,
        ),
        (
            vec![counters(5, u64::MAX, 0), add(6)],
            ApplyError::OutOfRange,
        ),
        (vec![add(5), counters(4, 1, 0)], ApplyError::OutOfRange),
        (vec![add(5), counters(5, 0, 0)], ApplyError::OutOfRange),
        (vec![counters(5, 1, 6)], ApplyError::OutOfRange),
        (
            vec![StreamEdit::Trim { through: id(1) }.into()],
            ApplyError::Missing,
        ),
        (
            vec![StreamEdit::Remove(vec![id(1)]).into()],
            ApplyError::Missing,
        ),
        (vec![string.into(), add(1)], ApplyError::WrongType),
    ] {
        let outcome = apply_to_new_key(changes.clone());
        assert_eq!(outcome, Err(error), "{changes:?}");
    }
}
