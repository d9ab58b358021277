//! These functions apply edits to a Bloom filter, and undo them.

use super::filter::{BloomFilter, Extent};
use super::layer::Layer;
use crate::record::{BloomEdit, BloomSettings, LayerShape};
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};

/// An undo step reverses one change to the filter's last layer.
pub(in crate::store) enum BloomUndo {
    Grown(Extent),
    ItemCount(u64),
    Flipped(Vec<u32>),
    Words { first: usize, old: Box<[u64]> },
}

/// Returns a filter without layers, to which an edit of a missing key is applied.
pub(in crate::store) fn empty(key: &[u8]) -> Entry {
    let mut entry = Entry::new(key, Encoding::String, b"", None);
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
    undo: Option<&mut Vec<BloomUndo>>,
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
                steps.push(BloomUndo::Grown(before));
            }
        }
        BloomEdit::Add(ref items) => {
            require(items.len() as u64 <= last.room())?;
            let count = last.item_count;
            let mut flipped = Vec::new();
            for item in items {
                last.insert(*item, undo.is_some().then_some(&mut flipped));
            }
            if let Some(steps) = undo {
                steps.extend([BloomUndo::ItemCount(count), BloomUndo::Flipped(flipped)]);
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
                steps.push(BloomUndo::Words { first, old });
            }
            for (word, bytes) in words.iter_mut().zip(new) {
                *word = u64::from_le_bytes(*bytes);
            }
        }
        BloomEdit::SetItemCount(count) => {
            require(count <= last.capacity)?;
            if let Some(steps) = undo {
                steps.push(BloomUndo::ItemCount(last.item_count));
            }
            last.item_count = count;
        }
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, step: BloomUndo) {
    let Some(Large::Bloom(filter)) = entry.large_mut() else {
        unreachable!("the step came from a filter");
    };
    let last = filter
        .layers
        .last_mut()
        .expect("a stored filter has a layer");
    match step {
        BloomUndo::Grown(before) => {
            filter.extent = before;
            filter.layers_memory_bytes -= last.memory_bytes();
            filter.layers.pop();
            filter.layers.shrink_to_fit();
        }
        BloomUndo::ItemCount(count) => last.item_count = count,
        BloomUndo::Flipped(bits) => {
            for bit in bits {
                last.flip(bit);
            }
        }
        BloomUndo::Words { first, old } => last.words[first..][..old.len()].copy_from_slice(&old),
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
