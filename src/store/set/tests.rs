//! These tests compare a set with a plain model.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{Set, apply, revert};
use crate::record::SetEdit;
use crate::store::entry::Encoding;
use crate::store::large::Entry;
use crate::store::value::Value;

fn view(entry: &Entry) -> Set<'_> {
    match entry.value() {
        Value::Set(set) => set,
        _ => panic!("not a set"),
    }
}

fn check(entry: &Entry, model: &BTreeSet<&[u8]>) {
    let set = view(entry);
    assert_eq!(set.len(), model.len());
    assert_eq!(&set.members().collect::<BTreeSet<_>>(), model);
    assert!(model.iter().all(|member| set.contains(member)));
}

fn member() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![500 => 0..3usize, 1 => 64..66usize];
    (0..150u8, len).prop_map(|(byte, len)| vec![byte; len])
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn a_set_matches_a_plain_set_through_edits_and_undo(
        steps in vec((prop::bool::weighted(0.7), vec(member(), 1..80)), 1..16),
    ) {
        let empty = || Entry::new(b"key", Encoding::Set, b"", None);
        let mut entry = empty();
        let mut model = BTreeSet::new();
        let mut history = vec![];
        for (adds, members) in &steps {
            let before = model.clone();
            let mut undo = vec![];
            let members: Vec<_> = members.iter().map(Vec::as_slice).collect();
            let edit = if *adds {
                model.extend(&members);
                SetEdit::Add(members)
            } else {
                model.retain(|member| !members.contains(member));
                SetEdit::Remove(members)
            };
            apply(&mut entry, &edit, Some(&mut undo)).unwrap();
            check(&entry, &model);
            prop_assert_eq!(undo.len(), before.len().abs_diff(model.len()));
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
