//! A counted B+tree knows the size of each subtree, so it finds an item by rank as fast as by
//! value.
//!
//! The tree has no order of its own. Each search is given a predicate that holds for the items up
//! to some point, and for none after it. Every item that the tree keeps, in a branch too, has been
//! inserted and not yet removed.

use std::ops::Range;

use crate::store::entry::{CACHE_LINE_BYTES, prefetch};

/// The most items in a leaf, or children in a branch.
const WIDTH_MAX: usize = 64;
/// A narrower node is merged or refilled. The limit is well below half, so that a node that has
/// just split does not merge again at the next removal.
const WIDTH_MIN: usize = WIDTH_MAX / 4;
/// A node's allocation grows by this many elements, so that a half-full node costs only half.
const GROWTH: usize = WIDTH_MAX / 8;

/// The tree keeps items in the order in which its callers' predicates place them.
pub struct Tree<T> {
    root: Node<T>,
}

enum Node<T> {
    Leaf(Vec<T>),
    Branch(Vec<Child<T>>),
}

struct Child<T> {
    /// A copy of the first item under `node`.
    first: T,
    /// The number of items under `node`.
    len: usize,
    node: Node<T>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self {
            root: Node::Leaf(Vec::new()),
        }
    }
}

impl<T: Copy> Tree<T> {
    /// Puts `item` after the items for which `precedes` holds.
    pub fn insert(&mut self, item: T, precedes: impl Fn(&T) -> bool) {
        if let Some(upper) = self.root.insert(item, &precedes) {
            let lower = std::mem::take(self).root;
            self.root = Node::Branch(vec![Child::new(lower), Child::new(upper)]);
        }
    }

    /// Removes the last item for which `is_at_most` holds. The caller has checked that such an item
    /// exists.
    pub fn remove(&mut self, is_at_most: impl Fn(&T) -> bool) {
        self.root.remove(&is_at_most);
        if let Node::Branch(children) = &mut self.root
            && children.len() == 1
        {
            self.root = children.remove(0).node;
        }
    }

    /// Returns the number of items for which `precedes` holds.
    pub fn partition_point(&self, precedes: impl Fn(&T) -> bool) -> usize {
        let mut node = &self.root;
        let mut rank = 0;
        loop {
            match node {
                Node::Leaf(items) => return rank + search_leaf(items, &precedes),
                Node::Branch(children) => {
                    let index = search_branch(children, &precedes);
                    rank += total_len(&children[..index]);
                    node = &children[index].node;
                }
            }
        }
    }

    /// Returns the items at `ranks`, which must all exist, as one slice for each leaf.
    pub fn runs(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = &[T]> {
        Runs { tree: self, ranks }
    }

    /// Returns the leaf that holds the item at `rank`, and the item's index in that leaf.
    fn leaf_at(&self, mut rank: usize) -> (&[T], usize) {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(items) => return (items, rank),
                Node::Branch(children) => {
                    let mut index = 0;
                    while rank >= children[index].len {
                        rank -= children[index].len;
                        index += 1;
                    }
                    node = &children[index].node;
                }
            }
        }
    }
}

struct Runs<'t, T> {
    tree: &'t Tree<T>,
    ranks: Range<usize>,
}

impl<'t, T: Copy> Iterator for Runs<'t, T> {
    type Item = &'t [T];

    fn next(&mut self) -> Option<&'t [T]> {
        let (leaf, first) = self.tree.leaf_at(self.ranks.clone().next()?);
        let run = &leaf[first..leaf.len().min(first + self.ranks.len())];
        self.ranks.start += run.len();
        Some(run)
    }
}

impl<T: Copy> DoubleEndedIterator for Runs<'_, T> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let (leaf, last) = self.tree.leaf_at(self.ranks.clone().next_back()?);
        let run = &leaf[(last + 1).saturating_sub(self.ranks.len())..=last];
        self.ranks.end -= run.len();
        Some(run)
    }
}

impl<T: Copy> Child<T> {
    fn new(node: Node<T>) -> Self {
        let len = match &node {
            Node::Leaf(items) => items.len(),
            Node::Branch(children) => total_len(children),
        };
        let first = node.first();
        Self { first, len, node }
    }
}

impl<T: Copy> Node<T> {
    fn first(&self) -> T {
        match self {
            Self::Leaf(items) => items[0],
            Self::Branch(children) => children[0].first,
        }
    }

    fn width(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    /// Inserts `item`, and returns the node's upper half if the node had to split.
    fn insert(&mut self, item: T, precedes: &impl Fn(&T) -> bool) -> Option<Self> {
        match self {
            Self::Leaf(items) => {
                let index = search_leaf(items, precedes);
                insert_or_split(items, index, item).map(Self::Leaf)
            }
            Self::Branch(children) => {
                let index = search_branch(children, precedes);
                let child = &mut children[index];
                let upper = child.node.insert(item, precedes);
                child.first = child.node.first();
                child.len += 1;
                let upper = Child::new(upper?);
                child.len -= upper.len;
                insert_or_split(children, index + 1, upper).map(Self::Branch)
            }
        }
    }

    fn remove(&mut self, is_at_most: &impl Fn(&T) -> bool) {
        match self {
            Self::Leaf(items) => {
                items.remove(search_leaf(items, is_at_most) - 1);
            }
            Self::Branch(children) => {
                let index = search_branch(children, is_at_most);
                let child = &mut children[index];
                child.node.remove(is_at_most);
                child.first = child.node.first();
                child.len -= 1;
                if child.node.width() < WIDTH_MIN {
                    rebalance(children, index.saturating_sub(1));
                }
            }
        }
    }

    /// Merges the node that follows into this one. Returns the upper half if the two do not fit in
    /// one.
    fn absorb(&mut self, next: Self) -> Option<Self> {
        match (self, next) {
            (Self::Leaf(items), Self::Leaf(next)) => merge_or_split(items, next).map(Self::Leaf),
            (Self::Branch(children), Self::Branch(next)) => {
                merge_or_split(children, next).map(Self::Branch)
            }
            _ => unreachable!("all leaves are at the same depth"),
        }
    }
}

/// Merges the child at `index` with the next one, or else evens the two out.
#[cold]
fn rebalance<T: Copy>(children: &mut Vec<Child<T>>, index: usize) {
    let next = children.remove(index + 1);
    children[index].len += next.len;
    if let Some(upper) = children[index].node.absorb(next.node) {
        let upper = Child::new(upper);
        children[index].len -= upper.len;
        children.insert(index + 1, upper);
    }
}

fn total_len<T>(children: &[Child<T>]) -> usize {
    children.iter().map(|child| child.len).sum()
}

/// Returns the index of the last child whose first item passes `holds`, or else 0.
#[inline]
fn search_branch<T>(children: &[Child<T>], holds: &impl Fn(&T) -> bool) -> usize {
    children[1..].partition_point(|child| holds(&child.first))
}

#[inline]
fn search_leaf<T>(items: &[T], holds: &impl Fn(&T) -> bool) -> usize {
    // A leaf is seldom in the cache. Prefetching all of it turns several waits into one.
    for cache_line in items.chunks(CACHE_LINE_BYTES.div_ceil(size_of::<T>())) {
        prefetch(cache_line.as_ptr());
    }
    items.partition_point(holds)
}

/// Inserts `element`. If the node was full, it is split and its upper half is returned.
fn insert_or_split<S>(elements: &mut Vec<S>, index: usize, element: S) -> Option<Vec<S>> {
    if elements.len() == WIDTH_MAX {
        let mut upper = split_in_half(elements);
        match index.checked_sub(elements.len()) {
            Some(index) => insert_or_split(&mut upper, index, element),
            None => insert_or_split(elements, index, element),
        };
        return Some(upper);
    }
    if elements.len() == elements.capacity() {
        elements.reserve_exact(GROWTH - elements.len() % GROWTH);
    }
    elements.insert(index, element);
    None
}

/// Appends `next`. If the result is too wide, it is split and its upper half is returned.
fn merge_or_split<S>(elements: &mut Vec<S>, mut next: Vec<S>) -> Option<Vec<S>> {
    elements.reserve_exact(next.len());
    elements.append(&mut next);
    (elements.len() > WIDTH_MAX).then(|| split_in_half(elements))
}

/// Keeps the lower half and returns the upper half, each in a new allocation of its own size.
/// Shrinking in place would free nothing: allocators keep a block that is still half used.
#[cold]
fn split_in_half<S>(elements: &mut Vec<S>) -> Vec<S> {
    let upper = elements.split_off(elements.len() / 2);
    let mut lower = Vec::with_capacity(elements.len());
    lower.append(elements);
    *elements = lower;
    upper
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks widths, sizes and first items, and returns the node's height.
    fn check(node: &Node<u32>) -> usize {
        assert!(node.width() <= WIDTH_MAX);
        let Node::Branch(children) = node else {
            return 1;
        };
        let heights = children.iter().map(|child| {
            let len = match &child.node {
                Node::Leaf(items) => items.len(),
                Node::Branch(children) => total_len(children),
            };
            assert!(child.node.width() >= WIDTH_MIN);
            assert_eq!((child.first, child.len), (child.node.first(), len));
            check(&child.node)
        });
        let heights: Vec<_> = heights.collect();
        assert!(heights.len() > 1 && heights.iter().all(|height| *height == heights[0]));
        heights[0] + 1
    }

    #[test]
    fn a_tree_matches_a_sorted_list_as_it_grows_and_shrinks() {
        let mut tree = Tree::default();
        let mut model = Vec::new();
        let mut rng = fastrand::Rng::with_seed(1);
        for (percent_inserts, height) in [(90, 3), (2, 2), (70, 3), (0, 1)] {
            for step in 0..70_000 {
                let item = rng.u32(..10_000);
                let found = model.binary_search(&item);
                let (Ok(rank) | Err(rank)) = found;
                assert_eq!(tree.partition_point(|other| *other < item), rank);
                match (found, rng.u32(..100) < percent_inserts) {
                    (Err(_), true) => {
                        tree.insert(item, |other| *other < item);
                        model.insert(rank, item);
                    }
                    (Ok(_), false) => {
                        tree.remove(|other| *other <= item);
                        model.remove(rank);
                    }
                    _ => {}
                }
                if step % 1000 == 0 {
                    check(&tree.root);
                    let start = rng.usize(..=model.len());
                    let ranks = start..rng.usize(start..=model.len());
                    let items = || tree.runs(ranks.clone()).flatten();
                    assert!(items().eq(&model[ranks.clone()]));
                    assert!(items().rev().eq(model[ranks.clone()].iter().rev()));
                }
            }
            assert_eq!(check(&tree.root), height);
        }
    }
}
