//! Applying ops to a filter, and taking them back.

use super::{BloomFilter, Extent, Layer};
use crate::record::{BloomEdit, BloomSettings, LayerShape};
use crate::store::apply::ApplyError;
use crate::store::entry::{Entry, Form};
use crate::store::value::Large;

/// Each step concerns the last layer.
pub(in crate::store) enum Undo {
    Grown(Extent),
    ItemCount(u64),
    Flipped(Vec<u32>),
    Words { first: usize, old: Box<[u64]> },
}

/// What an edit of a missing key is applied to.
pub(in crate::store) fn empty(key: &[u8]) -> Entry {
    let mut entry = Entry::new(key, Form::String, b"", None);
    entry.set_large(Large::Bloom(BloomFilter {
        settings: BloomSettings {
            error_rate: 0.0,
            expansion: None,
        },
        layers: Vec::new(),
        extent: Extent::default(),
        layers_memory_bytes: 0,
    }));
    entry
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &BloomEdit,
    undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    let Some(Large::Bloom(filter)) = entry.large_mut() else {
        return Err(ApplyError::WrongType);
    };
    let Some(last) = filter.layers.last_mut() else {
        return match *edit {
            BloomEdit::Create(settings, shape) => filter.create(settings, shape),
            _ => Err(ApplyError::Missing),
        };
    };
    match *edit {
        BloomEdit::Create(..) => return Err(ApplyError::OutOfRange),
        BloomEdit::Grow(shape) => {
            require(last.room() == 0 && filter.settings.expansion.is_some())?;
            let before = filter.extent;
            filter.push(shape)?;
            if let Some(steps) = undo {
                steps.push(Undo::Grown(before));
            }
        }
        BloomEdit::Add(ref items) => {
            require(items.len() as u64 <= last.room())?;
            let (count, mut flipped) = (last.item_count, Vec::new());
            for item in items {
                last.insert(*item, undo.is_some().then_some(&mut flipped));
            }
            if let Some(steps) = undo {
                steps.extend([Undo::ItemCount(count), Undo::Flipped(flipped)]);
            }
        }
        BloomEdit::SetWords { first, bytes } => {
            let (new, rest) = bytes.as_chunks();
            let end = first.saturating_add(new.len() as u64);
            require(rest.is_empty() && end <= last.words.len() as u64)?;
            let first = first as usize;
            let words = &mut last.words[first..end as usize];
            if let Some(steps) = undo {
                let old = words.to_vec().into();
                steps.push(Undo::Words { first, old });
            }
            for (word, bytes) in words.iter_mut().zip(new) {
                *word = u64::from_le_bytes(*bytes);
            }
        }
        BloomEdit::SetItemCount(count) => {
            require(count <= last.capacity)?;
            if let Some(steps) = undo {
                steps.push(Undo::ItemCount(last.item_count));
            }
            last.item_count = count;
        }
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, step: Undo) {
    let Some(Large::Bloom(filter)) = entry.large_mut() else {
        unreachable!("the step came from a filter");
    };
    let last = filter.layers.last_mut().expect("it has a layer");
    match step {
        Undo::Grown(before) => {
            filter.extent = before;
            filter.layers_memory_bytes -= last.memory_bytes();
            filter.layers.pop();
            filter.layers.shrink_to_fit();
        }
        Undo::ItemCount(count) => last.item_count = count,
        Undo::Flipped(bits) => bits.into_iter().for_each(|bit| last.flip(bit)),
        Undo::Words { first, old } => last.words[first..][..old.len()].copy_from_slice(&old),
    }
}

fn require(is_in_range: bool) -> Result<(), ApplyError> {
    is_in_range.then_some(()).ok_or(ApplyError::OutOfRange)
}

impl BloomFilter {
    fn create(&mut self, settings: BloomSettings, shape: LayerShape) -> Result<(), ApplyError> {
        require(settings.error_rate > 0.0 && settings.error_rate < 1.0)?;
        require((1..=i64::MAX as u64).contains(&settings.expansion.unwrap_or(1)))?;
        self.settings = settings;
        self.push(shape)
    }

    fn push(&mut self, shape: LayerShape) -> Result<(), ApplyError> {
        let extent = self.extent.with(shape).ok_or(ApplyError::OutOfRange)?;
        require(shape.probes > 0 && (1..=shape.words * 64).contains(&shape.capacity))?;
        let layer = Layer::new(shape);
        self.extent = extent;
        self.layers_memory_bytes += layer.memory_bytes();
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }
}
