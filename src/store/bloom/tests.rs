//! These tests pin a filter's bits, and check that edits are described, undone and refused
//! correctly.

use super::layer::Layer;
use super::*;
use crate::record::{BloomEdit, BloomSettings, Change, Expiry, ItemHash, LayerShape, StringEdit};
use crate::store::apply::apply_to_new_key;
use crate::store::error::ApplyError;
use crate::store::{Entry, Value};

const SETTINGS: BloomSettings = BloomSettings {
    error_rate: 0.01,
    expansion: Some(2),
};

fn shape(capacity: u64, words: u64, probes: u8) -> LayerShape {
    LayerShape {
        capacity,
        words,
        probes,
    }
}

fn add(numbers: std::ops::Range<u32>) -> BloomEdit<'static> {
    BloomEdit::Add(
        numbers
            .map(|n| ItemHash::of(n.to_string().as_bytes()))
            .collect(),
    )
}

fn view(entry: &Entry) -> &BloomFilter {
    match entry.value() {
        Value::Bloom(filter) => filter,
        _ => panic!("not a filter"),
    }
}

fn state(entry: &Entry) -> impl PartialEq + use<> {
    let filter = view(entry);
    let layer = |layer: &Layer| (layer.shape(), layer.item_count, layer.words.clone());
    let layers = Vec::from_iter(filter.layers.iter().map(layer));
    let sizes = (filter.extent, filter.memory_bytes());
    (filter.settings, layers, sizes)
}

#[test]
fn the_bits_of_a_small_filter_never_change() {
    let mut entry = empty(b"key");
    for edit in [BloomEdit::Create(SETTINGS, shape(9, 3, 5)), add(0..4)] {
        apply(&mut entry, &edit, None).unwrap();
    }
    assert_eq!(
        *view(&entry).layers[0].words,
        [
            0xc000_0800_0082_0020,
            0x0000_0000_2020_c240,
            0x0220_0100_0028_0008
        ]
    );
}

#[test]
fn edits_can_be_described_in_pieces_and_reverted() {
    let mut entry = empty(b"key");
    apply(
        &mut entry,
        &BloomEdit::Create(SETTINGS, shape(9, 1, 3)),
        None,
    )
    .unwrap();
    let first = 8190;
    let bytes = &[0x5a; 32][..];
    let mut history = vec![];
    for edit in [
        add(0..4),
        add(2..7),
        BloomEdit::Grow(shape(3000, 20_000, 7)),
        add(7..2000),
        BloomEdit::SetWords { first, bytes },
        BloomEdit::SetItemCount(3000),
        BloomEdit::Grow(shape(6000, 100_000, 8)),
        add(2000..2001),
    ] {
        let before = state(&entry);
        let mut steps = vec![];
        apply(&mut entry, &edit, Some(&mut steps)).unwrap();
        history.push((before, steps));
    }
    let bits_bytes = 120_001 * 8;
    assert!((bits_bytes..bits_bytes * 101 / 100).contains(&view(&entry).memory_bytes()));

    let mut copy = empty(b"key");
    let mut pieces = 0;
    view(&entry).describe(|edit| {
        if let BloomEdit::SetWords { bytes, .. } = edit {
            assert!(bytes.len() <= 64 << 10);
            pieces += 1;
        }
        apply(&mut copy, &edit, None).unwrap();
    });
    assert!(state(&copy) == state(&entry));
    assert!(pieces <= 1 + 3 + 8, "empty pieces are left out");

    for (before, steps) in history.into_iter().rev() {
        for step in steps.into_iter().rev() {
            revert(&mut entry, step);
        }
        assert!(state(&entry) == before);
    }
}

#[test]
fn ops_that_do_not_fit_are_refused() {
    use BloomEdit::{Create, Grow, SetItemCount, SetWords};
    let (small, huge) = (shape(2, 2, 3), shape(1, 8 << 20, 1));
    let create = |error_rate, expansion| {
        let settings = BloomSettings {
            error_rate,
            expansion,
        };
        Create(settings, small)
    };
    let good = || create(0.5, Some(1));
    let words = |first, bytes| SetWords { first, bytes };
    let layers = |count: usize, shape| {
        let grow = std::iter::repeat_n([SetItemCount(1), Grow(shape)], count - 1);
        Vec::from_iter([Create(SETTINGS, shape)].into_iter().chain(grow.flatten()))
    };
    for mut edits in [
        vec![create(f64::NAN, None)],
        vec![create(1.0, None)],
        vec![create(0.5, Some(0))],
        vec![create(0.5, Some(u64::MAX))],
        vec![Create(SETTINGS, shape(0, 1, 1))],
        vec![Create(SETTINGS, shape(65, 1, 1))],
        vec![Create(SETTINGS, shape(1, 0, 1))],
        vec![Create(SETTINGS, shape(1, 1, 0))],
        vec![Create(SETTINGS, shape(1, huge.words + 1, 1))],
        vec![Create(SETTINGS, shape(1, u64::MAX, 1))],
        vec![good(), good()],
        vec![good(), add(0..3)],
        vec![good(), add(0..1), Grow(small)],
        vec![create(0.5, None), add(0..2), Grow(small)],
        vec![good(), SetItemCount(3)],
        vec![good(), words(0, &[1; 7])],
        vec![good(), words(1, &[1; 16])],
        vec![good(), words(u64::MAX, &[1; 8])],
        layers(9, huge),
        layers(1025, shape(1, 1, 1)),
    ] {
        let changes =
            |edits: &[BloomEdit<'static>]| edits.iter().cloned().map(Change::from).collect();
        assert_eq!(
            apply_to_new_key(changes(&edits)),
            Err(ApplyError::OutOfRange)
        );
        edits.pop();
        assert_eq!(apply_to_new_key(changes(&edits)), Ok(()));
    }
    for edit in [Grow(small), add(0..1), words(0, &[]), SetItemCount(0)] {
        assert_eq!(
            apply_to_new_key(vec![edit.into()]),
            Err(ApplyError::Missing)
        );
    }
    let value = &b""[..];
    let expiry = Expiry::Never;
    let changes = vec![StringEdit::Set { value, expiry }.into(), good().into()];
    assert_eq!(apply_to_new_key(changes), Err(ApplyError::WrongType));
}
