//! These tests compare a list with a plain deque, and check when it changes its layout.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;

use super::chunk::{CHUNK_BYTES, ListChunk};
use super::view::Layout;
use super::*;
use crate::record::{End, ListEdit};
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::Entry;
use crate::store::value::Value;

type Model = VecDeque<Vec<u8>>;

fn empty() -> Entry {
    Entry::new(b"key", Encoding::List, b"", Some(7))
}

fn view(entry: &Entry) -> List<'_> {
    match entry.value() {
        Value::List(list) => list,
        _ => panic!("not a list"),
    }
}

fn chunks(entry: &Entry) -> Vec<&ListChunk> {
    match view(entry).0 {
        Layout::Packed(_) => vec![],
        Layout::Large(large) => large.chunks_from(0).collect(),
    }
}

fn push(entry: &mut Entry, item: &[u8], count: usize) {
    let end = End::Tail;
    let items = vec![item; count];
    apply(entry, &ListEdit::Push { end, items }, None).unwrap();
}

fn check(entry: &Entry, model: &Model) {
    let list = view(entry);
    assert_eq!((list.len(), entry.deadline()), (model.len(), Some(7)));
    assert!(list.items(End::Head).eq(model));
    assert!(list.items(End::Tail).eq(model.iter().rev()));
    for start in [0, model.len() / 3, model.len() * 3 / 4, model.len()] {
        let expected = model.range(start..).take(9);
        assert!(list.range(start..start + 9).eq(expected));
    }
    for chunk in chunks(entry) {
        assert!(chunk.len() == 1 || (1..=CHUNK_BYTES).contains(&chunk.size()));
    }
}

/// Generates items that are few enough to repeat, on both sides of the sizes at which the layout
/// changes.
fn item() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![
        8 => 0..3usize,
        4 => 253..257usize,
        1 => prop::sample::select(&[1100, CHUNK_BYTES - 10, 5000]),
    ];
    (prop::sample::select(&[0, 255]), len).prop_map(|(byte, len)| vec![byte; len])
}

/// Makes an edit that fits `model` out of arbitrary parts, and carries it out there.
fn edit_model<'a>(
    model: &mut Model,
    (kind, end, number): (u8, End, usize),
    items: &'a [Vec<u8>],
) -> ListEdit<'a> {
    let item = &items[0];
    let pivot = &items[items.len() - 1];
    let len = model.len();
    match (kind, model.iter().position(|other| other == pivot)) {
        (0, _) if len > 0 => {
            let count = number % len;
            match end {
                End::Head => model.drain(..count),
                End::Tail => model.drain(len - count..),
            };
            let count = count as u64;
            ListEdit::Pop { end, count }
        }
        (1, _) if len > 0 => {
            model[number % len] = item.clone();
            let index = (number % len) as u64;
            ListEdit::Set { index, item }
        }
        (2, Some(index)) => {
            model.insert(index + usize::from(end == End::Tail), item.clone());
            let side = end;
            ListEdit::Insert { side, pivot, item }
        }
        (3, _) => {
            let count = number % (model.iter().filter(|other| *other == item).count() + 1);
            for _ in 0..count {
                let index = match end {
                    End::Head => model.iter().position(|other| other == item),
                    End::Tail => model.iter().rposition(|other| other == item),
                };
                model.remove(index.unwrap());
            }
            let from = end;
            let count = count as u64;
            ListEdit::Remove { from, count, item }
        }
        _ => {
            for item in items.iter().cloned() {
                match end {
                    End::Head => model.push_front(item),
                    End::Tail => model.push_back(item),
                }
            }
            let items = items.iter().map(Vec::as_slice).collect();
            ListEdit::Push { end, items }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn a_list_matches_a_plain_deque_through_edits_and_undo(
        steps in vec(
            ((0..5u8, prop::sample::select(&[End::Head, End::Tail]), any::<usize>()), vec(item(), 1..16)),
            1..50,
        ),
    ) {
        let mut entry = empty();
        let mut model = Model::new();
        let mut history = vec![];
        for (choice, items) in &steps {
            let before = model.clone();
            let mut undo = vec![];
            let edit = edit_model(&mut model, *choice, items);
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
fn edits_that_do_not_fit_are_refused() {
    let end = End::Head;
    let side = End::Head;
    let from = End::Tail;
    let item = &b"a"[..];
    let pivot = &b"b"[..];
    let count = u64::MAX;
    let index = u64::MAX;
    for len in [1, 3000] {
        for (edit, error) in [
            (ListEdit::Pop { end, count }, ApplyError::Missing),
            (ListEdit::Set { index, item }, ApplyError::OutOfRange),
            (ListEdit::Insert { side, pivot, item }, ApplyError::Missing),
            (ListEdit::Remove { from, count, item }, ApplyError::Missing),
        ] {
            let mut entry = empty();
            push(&mut entry, item, len);
            assert_eq!(apply(&mut entry, &edit, None), Err(error));
            let mut string = Entry::new(b"key", Encoding::String, b"", None);
            assert_eq!(apply(&mut string, &edit, None), Err(ApplyError::WrongType));
        }
    }
}

#[test]
fn a_thinned_list_merges_its_chunks_and_at_last_is_packed_again() {
    let mut entry = empty();
    for _ in 0..50 {
        push(&mut entry, &[0; 200], 20);
        push(&mut entry, &[1; 100], 1);
    }
    assert!(chunks(&entry).len() >= 50);
    let remove = |entry: &mut Entry, count, item| {
        let from = End::Tail;
        apply(entry, &ListEdit::Remove { from, count, item }, None).unwrap();
    };
    remove(&mut entry, 1000, &[0; 200]);
    assert_eq!(chunks(&entry).len(), 2);
    remove(&mut entry, 45, &[1; 100]);
    assert_eq!((entry.encoding(), view(&entry).len()), (Encoding::List, 5));
}
