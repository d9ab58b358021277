//! `CompactArray` is the container behind a JSON array.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::capacity::{buffer_bytes, grown_capacity, into_exact_box, shrunk_capacity};

/// Up to this many items have no spare room, and each edit copies them.
const SMALL_LEN_MAX: usize = 32;
/// Up to this many scattered items are added or removed one by one, and more in a single pass.
const SINGLE_EDITS_MAX: usize = 8;

/// A compact array is two words wide, and has no spare room while it is small. An edit takes time
/// for what it adds or removes, and for the distance to the nearer end.
#[derive(Clone)]
pub struct CompactArray<T>(Items<T>);

#[derive(Clone)]
enum Items<T> {
    Small(Box<[T]>),
    #[expect(clippy::box_collection, reason = "it keeps every value at three words")]
    Large(Box<VecDeque<T>>),
}

impl<T> Default for CompactArray<T> {
    fn default() -> Self {
        Self(Items::Small(Box::default()))
    }
}

impl<T> From<Vec<T>> for CompactArray<T> {
    fn from(items: Vec<T>) -> Self {
        if items.len() <= SMALL_LEN_MAX {
            Self(Items::Small(into_exact_box(items)))
        } else {
            Self(Items::Large(Box::new(items.into())))
        }
    }
}

impl<T> From<CompactArray<T>> for Vec<T> {
    fn from(array: CompactArray<T>) -> Self {
        match array.0 {
            Items::Small(items) => items.into(),
            Items::Large(items) => (*items).into(),
        }
    }
}

impl<T: PartialEq> PartialEq for CompactArray<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl<T> CompactArray<T> {
    fn slices(&self) -> (&[T], &[T]) {
        match &self.0 {
            Items::Small(items) => (items, &[]),
            Items::Large(items) => items.as_slices(),
        }
    }

    pub fn len(&self) -> usize {
        let (front, back) = self.slices();
        front.len() + back.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let (front, back) = self.slices();
        front.iter().chain(back)
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        match &self.0 {
            Items::Small(items) => items.get(index),
            Items::Large(items) => items.get(index),
        }
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match &mut self.0 {
            Items::Small(items) => items.get_mut(index),
            Items::Large(items) => items.get_mut(index),
        }
    }

    /// Returns the size of the array's own buffers, without those of its items.
    pub(super) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Items::Small(items) => buffer_bytes(size_of_val(&**items)),
            Items::Large(items) => {
                buffer_bytes(size_of::<VecDeque<T>>())
                    + buffer_bytes(items.capacity() * size_of::<T>())
            }
        }
    }

    /// Replaces the items of `range`, which is within the array, and returns the old items.
    pub(super) fn splice(&mut self, range: Range<usize>, new: Vec<T>) -> Vec<T> {
        self.edit(new.len(), |items| {
            let index = range.start;
            let old = items.drain(range).collect();
            // Rotating moves the shorter side.
            items.rotate_left(index);
            for item in new.into_iter().rev() {
                items.push_front(item);
            }
            items.rotate_right(index);
            old
        })
    }

    /// Removes the items at `indexes`, which ascend and are within the array.
    pub(super) fn take(&mut self, indexes: &[usize]) -> Vec<(usize, T)> {
        self.edit(0, |items| {
            let mut taken = Vec::with_capacity(indexes.len());
            if indexes.len() <= SINGLE_EDITS_MAX {
                for &index in indexes {
                    let item = items
                        .remove(index - taken.len())
                        .expect("the index is within the array");
                    taken.push((index, item));
                }
                return taken;
            }
            // The items before the next index wait at the back, until all are rotated into place.
            let mut passed = 0;
            for &index in indexes {
                items.rotate_left(index - taken.len() - passed);
                passed = index - taken.len();
                taken.push((
                    index,
                    items.pop_front().expect("the index is within the array"),
                ));
            }
            items.rotate_right(passed);
            taken
        })
    }

    /// Undoes a `take`.
    pub(super) fn put(&mut self, taken: Vec<(usize, T)>) {
        self.edit(taken.len(), |items| {
            if taken.len() <= SINGLE_EDITS_MAX {
                for (index, item) in taken {
                    items.insert(index, item);
                }
                return;
            }
            let mut passed = 0;
            for (index, item) in taken {
                items.rotate_left(index - passed);
                items.push_back(item);
                passed = index + 1;
            }
            items.rotate_right(passed);
        });
    }

    /// Runs `edit` on a deque that has room for `added` more items.
    fn edit<R>(&mut self, added: usize, edit: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut items = match mem::take(self).0 {
            Items::Small(items) => Box::new(Vec::from(items).into()),
            Items::Large(items) => items,
        };
        let (len, capacity) = (items.len(), items.capacity());
        items.reserve_exact(grown_capacity(len + added, capacity) - len);
        let outcome = edit(&mut items);
        if items.len() <= SMALL_LEN_MAX {
            self.0 = Items::Small(into_exact_box((*items).into()));
        } else {
            items.shrink_to(shrunk_capacity(items.len(), items.capacity()));
            self.0 = Items::Large(items);
        }
        outcome
    }
}
