//! These tests compare a sorted set with a plain model, and check when it changes its layout.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::edit::insert;
use super::*;
use crate::record::ZsetEdit;
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::Entry;
use crate::store::value::Value;

type Model = BTreeMap<Vec<u8>, f64>;

fn empty() -> Entry {
    Entry::new(b"key", Encoding::Zset, b"", None)
}

fn view(entry: &Entry) -> Zset<'_> {
    match entry.value() {
        Value::Zset(zset) => zset,
        _ => panic!("not a sorted set"),
    }
}

fn check(entry: &Entry, model: &Model) {
    let zset = view(entry);
    let members = model.iter().map(|(member, score)| (*score, &member[..]));
    let mut sorted: Vec<Scored> = members.collect();
    sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
    assert_eq!(zset.len(), sorted.len());
    assert_eq!(zset.members().collect::<Vec<_>>(), sorted);
    let middle = sorted.len() / 3..sorted.len() / 2;
    let descending = zset.range(middle.clone(), Direction::Descending);
    assert!(descending.eq(sorted[middle].iter().rev().copied()));
    for (rank, &(score, member)) in sorted.iter().enumerate().step_by(7) {
        assert_eq!(zset.score(member).map(f64::to_bits), Some(score.to_bits()));
        assert_eq!(zset.rank(member), Some((rank, score)));
        assert_eq!(zset.at(rank), (score, member));
        assert_eq!(
            zset.count_by_score(|other| other < score),
            sorted.partition_point(|(other, _)| *other < score)
        );
    }
}

fn member() -> impl Strategy<Value = Vec<u8>> {
    (0..300u32).prop_map(|number| match number {
        0 => Vec::new(),
        1 => vec![b'x'; 64],
        2 => vec![b'x'; 65],
        _ => number.to_string().into_bytes(),
    })
}

fn score() -> impl Strategy<Value = f64> {
    use proptest::num::f64::{INFINITE, NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
    let not_nan = POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO | INFINITE;
    prop_oneof![(-3..3).prop_map(f64::from), not_nan]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn a_sorted_set_matches_a_plain_map_through_edits_and_undo(
        steps in vec((prop::bool::weighted(0.7), vec((score(), member()), 0..60)), 1..16),
    ) {
        let mut entry = empty();
        let mut model = Model::new();
        let mut history = Vec::new();
        for (adds, members) in &steps {
            let before = model.clone();
            let mut undo = Vec::new();
            let borrowed = members.iter().map(|(score, member)| (*score, &member[..]));
            let edit = if *adds {
                for (score, member) in members {
                    model.insert(member.clone(), if *score == 0.0 { 0.0 } else { *score });
                }
                ZsetEdit::Add(borrowed.collect())
            } else {
                for (_, member) in members {
                    model.remove(member);
                }
                ZsetEdit::Remove(borrowed.map(|(_, member)| member).collect())
            };
            apply(&mut entry, &edit, Some(&mut undo)).unwrap();
            check(&entry, &model);
            history.push((before, undo));
        }

        let mut rebuilt = empty();
        view(&entry).describe(|edit| apply(&mut rebuilt, &edit, None).unwrap());
        check(&rebuilt, &model);

        for (before, undo) in history.into_iter().rev() {
            for step in undo.into_iter().rev() {
                revert(&mut entry, step);
            }
            check(&entry, &before);
        }
    }
}

#[test]
fn a_sorted_set_is_packed_up_to_128_members_of_64_bytes() {
    let encoding = |count: u8, member_len| {
        let mut entry = empty();
        for byte in (0..count).chain(0..count) {
            insert(&mut entry, 0.0, &vec![byte; member_len]);
        }
        entry.encoding()
    };
    assert_eq!(encoding(128, 64), Encoding::Zset);
    assert_eq!(encoding(129, 1), Encoding::Large);
    assert_eq!(encoding(1, 65), Encoding::Large);
}

#[test]
fn edits_that_do_not_fit_are_refused() {
    let add = |score| ZsetEdit::Add(vec![(score, b"member")]);
    let mut set = Entry::new(b"key", Encoding::Set, b"", None);
    assert_eq!(apply(&mut set, &add(1.0), None), Err(ApplyError::WrongType));
    let refusal = apply(&mut empty(), &add(f64::NAN), None);
    assert_eq!(refusal, Err(ApplyError::OutOfRange));
}
