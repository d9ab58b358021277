//! These tests compare a hash with a plain model, and check when it changes its layout.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::record::HashEdit;
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::Entry;
use crate::store::packed;
use crate::store::value::Value;

/// Each field's value and deadline, by name.
type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<u64>)>;

const LATEST_DEADLINE: u64 = 5;

#[derive(Clone, Debug)]
enum Step {
    Set { value_len: usize },
    Remove,
    SetDeadline(Option<u64>),
}

fn steps() -> impl Strategy<Value = Vec<(Step, Vec<u8>)>> {
    let step = prop_oneof![
        12 => (0..=packed::ITEM_BYTES_MAX).prop_map(|value_len| Step::Set { value_len }),
        1 => Just(Step::Set { value_len: packed::ITEM_BYTES_MAX + 1 }),
        6 => Just(Step::Remove),
        8 => proptest::option::of(0..=LATEST_DEADLINE).prop_map(Step::SetDeadline),
    ];
    vec((step, vec(0..70u8, 1..12)), 0..16)
}

/// Returns a hash whose fields are named by the bytes below `len`.
fn filled(len: u8) -> Entry {
    let mut entry = Entry::new(b"key", Encoding::Hash, b"", None);
    for name in 0..len {
        apply(&mut entry, &HashEdit::Set(vec![(&[name], b"v")]), None).unwrap();
    }
    entry
}

fn view(entry: &Entry) -> Hash<'_> {
    match entry.value() {
        Value::Hash(hash) => hash,
        _ => panic!("not a hash"),
    }
}

fn model_of<'a>(fields: impl IntoIterator<Item = HashField<'a>>) -> Model {
    let row = |field: HashField| (field.name.to_vec(), (field.value.to_vec(), field.deadline));
    fields.into_iter().map(row).collect()
}

fn set_deadline(entry: &mut Entry, name: u8, deadline: Option<u64>) -> Result<(), ApplyError> {
    let fields = vec![std::slice::from_ref(&name)];
    apply(entry, &HashEdit::SetDeadline { deadline, fields }, None)
}

fn take_step(
    entry: &mut Entry,
    model: &mut Model,
    step: Step,
    names: &[u8],
    undo: &mut Vec<HashUndo>,
) {
    let mut names: Vec<_> = names.chunks(1).collect();
    let value;
    let edit = match step {
        Step::Set { value_len } => {
            value = vec![undo.len() as u8; value_len];
            model.extend(
                names
                    .iter()
                    .map(|name| (name.to_vec(), (value.clone(), None))),
            );
            HashEdit::Set(names.iter().map(|name| (*name, &value[..])).collect())
        }
        Step::Remove => {
            names.retain(|name| model.len() > 1 && model.remove(*name).is_some());
            HashEdit::Remove(names)
        }
        Step::SetDeadline(deadline) => {
            names.retain(|name| model.get_mut(*name).map(|row| row.1 = deadline).is_some());
            HashEdit::SetDeadline {
                deadline,
                fields: names,
            }
        }
    };
    apply(entry, &edit, Some(undo)).unwrap();
}

fn check_reads(hash: Hash, model: &Model) {
    assert_eq!(hash.len(), model.len());
    assert_eq!(&model_of(hash.fields()), model);
    assert_eq!(
        &model_of((0..70).filter_map(|name| hash.get(&[name]))),
        model
    );

    let mut scanned = vec![];
    let mut cursor = hash.scan(0, 16, |field| scanned.push(field));
    while cursor != 0 {
        cursor = hash.scan(cursor, 16, |field| scanned.push(field));
    }
    assert_eq!(&model_of(scanned), model);

    let mut rebuilt = filled(0);
    hash.describe(|edit| apply(&mut rebuilt, &edit, None).unwrap());
    assert_eq!(&model_of(view(&rebuilt).fields()), model);

    if !model.is_empty() {
        assert!(model.contains_key(hash.random(&mut fastrand::Rng::with_seed(1)).name));
    }
}

fn check_at(entry: &Entry, model: &Model, now: u64) {
    let mut live = model.clone();
    live.retain(|_, (_, deadline)| deadline.is_none_or(|at| at > now));
    check_reads(view(entry).at(now), &live);

    let earliest = |model: &Model| {
        model
            .values()
            .filter_map(|row| row.1)
            .min()
            .unwrap_or(u64::MAX)
    };
    assert_eq!(entry.next_deadline(), earliest(model));
    assert_eq!(entry.next_deadline_after(now), earliest(&live));
    assert_eq!(entry.is_expired(now), live.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_hash_matches_a_plain_map_through_edits_and_undo(
        len in prop_oneof![1..4u8, 58..68u8],
        steps in steps(),
        now in 0..=LATEST_DEADLINE,
    ) {
        let mut entry = filled(len);
        let mut model = model_of(view(&entry).fields());
        let mut undo = vec![];
        let mut history = vec![];
        for (step, names) in steps {
            history.push((undo.len(), model.clone()));
            take_step(&mut entry, &mut model, step, &names, &mut undo);
            check_at(&entry, &model, now);
        }
        check_reads(view(&entry), &model);
        for (undo_len, model) in history.into_iter().rev() {
            for step in undo.drain(undo_len..).rev() {
                revert(&mut entry, step);
            }
            check_at(&entry, &model, now);
        }
    }
}

#[test]
fn a_small_hash_is_packed_while_it_has_no_deadline() {
    let mut entry = filled(64);
    assert_eq!(entry.encoding(), Encoding::Hash);
    set_deadline(&mut entry, 0, Some(9)).unwrap();
    assert_eq!(entry.encoding(), Encoding::Large);
    set_deadline(&mut entry, 0, None).unwrap();
    assert_eq!(entry.encoding(), Encoding::Hash);
}

#[test]
fn a_hash_that_was_once_big_keeps_its_table() {
    let mut entry = filled(65);
    set_deadline(&mut entry, 0, Some(9)).unwrap();
    apply(&mut entry, &HashEdit::Remove(vec![&[0], &[1]]), None).unwrap();
    assert_eq!(entry.encoding(), Encoding::Large);
}

#[test]
fn edits_that_do_not_fit_are_refused() {
    let removal = HashEdit::Remove(vec![b"absent"]);
    for len in [1, 65] {
        assert_eq!(
            apply(&mut filled(len), &removal, None),
            Err(ApplyError::Missing)
        );
        assert_eq!(
            set_deadline(&mut filled(len), 99, Some(9)),
            Err(ApplyError::Missing)
        );
    }
    let mut string = Entry::new(b"key", Encoding::String, b"text", None);
    assert_eq!(
        apply(&mut string, &removal, None),
        Err(ApplyError::WrongType)
    );
}
