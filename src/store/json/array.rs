//! A JSON array. An edit takes time for what it adds or removes, and for the way to the nearer end.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use super::JsonValue;
use super::size::{buffer, exact, grown, shrunk};

/// Up to this many items have no spare room, and each edit copies them.
const SMALL_LEN_MAX: usize = 32;
/// Up to this many scattered items come or go one by one, and more in a single pass.
const SINGLE_EDITS_MAX: usize = 8;

#[derive(Clone)]
pub struct Array(Items);

#[derive(Clone)]
enum Items {
    Small(Box<[JsonValue]>),
    #[expect(clippy::box_collection, reason = "it keeps every value at three words")]
    Large(Box<VecDeque<JsonValue>>),
}

impl Default for Array {
    fn default() -> Self {
        Self(Items::Small(Box::default()))
    }
}

impl From<Vec<JsonValue>> for Array {
    fn from(items: Vec<JsonValue>) -> Self {
        if items.len() <= SMALL_LEN_MAX {
            Self(Items::Small(exact(items)))
        } else {
            Self(Items::Large(Box::new(items.into())))
        }
    }
}

impl From<Array> for Vec<JsonValue> {
    fn from(array: Array) -> Self {
        match array.0 {
            Items::Small(items) => items.into(),
            Items::Large(items) => (*items).into(),
        }
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl Array {
    fn slices(&self) -> (&[JsonValue], &[JsonValue]) {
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

    pub fn iter(&self) -> impl Iterator<Item = &JsonValue> {
        let (front, back) = self.slices();
        front.iter().chain(back)
    }

    pub fn get(&self, index: usize) -> Option<&JsonValue> {
        match &self.0 {
            Items::Small(items) => items.get(index),
            Items::Large(items) => items.get(index),
        }
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut JsonValue> {
        match &mut self.0 {
            Items::Small(items) => items.get_mut(index),
            Items::Large(items) => items.get_mut(index),
        }
    }

    /// Its own buffers, without those of its items.
    pub(super) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Items::Small(items) => buffer(size_of_val(&**items)),
            Items::Large(items) => {
                buffer(size_of::<VecDeque<JsonValue>>())
                    + buffer(items.capacity() * size_of::<JsonValue>())
            }
        }
    }

    /// Replaces the items of `range`, which is within the array, and gives them.
    pub(super) fn splice(&mut self, range: Range<usize>, new: Vec<JsonValue>) -> Vec<JsonValue> {
        self.edit(new.len(), |items| {
            let index = range.start;
            let old = items.drain(range).collect();
            // Rotating moves the shorter side.
            items.rotate_left(index);
            new.into_iter()
                .rev()
                .for_each(|item| items.push_front(item));
            items.rotate_right(index);
            old
        })
    }

    /// Removes the items at `indexes`, which ascend and are within the array.
    pub(super) fn take(&mut self, indexes: &[usize]) -> Vec<(usize, JsonValue)> {
        self.edit(0, |items| {
            let mut taken = Vec::with_capacity(indexes.len());
            if indexes.len() <= SINGLE_EDITS_MAX {
                for &index in indexes {
                    let item = items.remove(index - taken.len()).expect("it is within");
                    taken.push((index, item));
                }
                return taken;
            }
            // The items before the next index wait at the back, until all are rotated into place.
            let mut passed = 0;
            for &index in indexes {
                items.rotate_left(index - taken.len() - passed);
                passed = index - taken.len();
                taken.push((index, items.pop_front().expect("it is within")));
            }
            items.rotate_right(passed);
            taken
        })
    }

    /// Takes back a `take`.
    pub(super) fn put(&mut self, taken: Vec<(usize, JsonValue)>) {
        self.edit(taken.len(), |items| {
            if taken.len() <= SINGLE_EDITS_MAX {
                return taken
                    .into_iter()
                    .for_each(|(index, item)| items.insert(index, item));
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
    fn edit<T>(&mut self, added: usize, edit: impl FnOnce(&mut VecDeque<JsonValue>) -> T) -> T {
        let mut items = match mem::take(self).0 {
            Items::Small(items) => Box::new(Vec::from(items).into()),
            Items::Large(items) => items,
        };
        let (len, capacity) = (items.len(), items.capacity());
        items.reserve_exact(grown(len + added, capacity) - len);
        let outcome = edit(&mut items);
        if items.len() <= SMALL_LEN_MAX {
            self.0 = Items::Small(exact((*items).into()));
        } else {
            items.shrink_to(shrunk(items.len(), items.capacity()));
            self.0 = Items::Large(items);
        }
        outcome
    }
}
