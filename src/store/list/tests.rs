use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;

use super::chunk::CHUNK_BYTES;
use super::*;
use crate::store::Value;
use crate::store::apply::ApplyError;
use crate::store::entry::{Entry, Form};

type Model = VecDeque<Vec<u8>>;

fn empty() -> Entry {
    Entry::new(b"key", Form::List, b"", Some(7))
}

fn view(entry: &Entry) -> List<'_> {
    match entry.value() {
        Value::List(list) => list,
        _ => panic!("not a list"),
    }
}

fn chunks(entry: &Entry) -> Vec<&Chunk> {
    match view(entry).0 {
        Layout::Packed(_) => vec![],
        Layout::Large(large) => large.chunks_from(0).collect(),
    }
}

fn push(entry: &mut Entry, item: &[u8], count: usize) {
    let (end, items) = (End::Tail, vec![item; count]);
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

/// Few enough to repeat, on both sides of the sizes at which storage changes.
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
    let (item, pivot) = (&items[0], &items[items.len() - 1]);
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
            let (from, count) = (end, count as u64);
            ListEdit::Remove { from, count, item }
        }
        _ => {
            items.iter().cloned().for_each(|item| match end {
                End::Head => model.push_front(item),
                End::Tail => model.push_back(item),
            });
            let items = items.iter().map(Vec::as_slice).collect();
            ListEdit::Push { end, items }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn a_list_follows_a_plain_deque_there_and_back(
        steps in vec(
            ((0..5u8, prop::sample::select(&[End::Head, End::Tail]), any::<usize>()), vec(item(), 1..16)),
            1..50,
        ),
    ) {
        let (mut entry, mut model, mut history) = (empty(), Model::new(), vec![]);
        for (choice, items) in &steps {
            let (before, mut undo) = (model.clone(), vec![]);
            let edit = edit_model(&mut model, *choice, items);
            apply(&mut entry, &edit, Some(&mut undo)).unwrap();
            check(&entry, &model);
            history.push((before, undo));
        }
        let mut rebuilt = empty();
        view(&entry).describe(|edit| apply(&mut rebuilt, &edit, None).unwrap());
        check(&rebuilt, &model);
        for (before, undo) in history.into_iter().rev() {
            undo.into_iter().rev().for_each(|step| revert(&mut entry, step));
            check(&entry, &before);
        }
    }
}

#[test]
fn edits_that_do_not_fit_are_refused() {
    let (end, side, from) = (End::Head, End::Head, End::Tail);
    let (item, pivot, count, index) = (&b"a"[..], &b"b"[..], u64::MAX, u64::MAX);
    for len in [1, 3000] {
        for (edit, misfit) in [
            (ListEdit::Pop { end, count }, ApplyError::Missing),
            (ListEdit::Set { index, item }, ApplyError::OutOfRange),
            (ListEdit::Insert { side, pivot, item }, ApplyError::Missing),
            (ListEdit::Remove { from, count, item }, ApplyError::Missing),
        ] {
            let mut entry = empty();
            push(&mut entry, item, len);
            assert_eq!(apply(&mut entry, &edit, None), Err(misfit));
            let mut string = Entry::new(b"key", Form::String, b"", None);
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
    assert_eq!((entry.form(), view(&entry).len()), (Form::List, 5));
}
