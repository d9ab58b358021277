//! `OrderedMap` is the container behind a JSON object.

use std::hash::BuildHasher;
use std::{iter, mem};

use compact_str::CompactString;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::capacity::{buffer_bytes, grown_capacity, into_exact_box, shrunk_capacity};

/// Up to this many members have no table and no spare room, and each edit copies them.
const SMALL_LEN_MAX: usize = 16;
/// The link past either end of the list. No document is long enough to have that many members.
const NO_LINK: u32 = u32::MAX;

/// A member is a name and its value.
pub type MapMember<T> = (CompactString, T);

/// An ordered map keeps its members in the order in which they were added, and finds, adds or
/// removes one in constant time.
#[derive(Clone)]
pub struct OrderedMap<T>(Members<T>);

#[derive(Clone)]
enum Members<T> {
    Small(Box<[MapMember<T>]>),
    Large(Box<LinkedMembers<T>>),
}

/// A doubly linked list in a vector without holes, and a table that finds its nodes by name.
#[derive(Clone)]
struct LinkedMembers<T> {
    nodes: Vec<Node<T>>,
    table: HashTable<u32>,
    hasher: RandomState,
    first: u32,
    last: u32,
}

#[derive(Clone)]
struct Node<T> {
    member: MapMember<T>,
    previous: u32,
    next: u32,
}

/// A removed member comes with what it takes to put it back. That works only once all later edits
/// of the object have been undone.
pub struct RemovedMember<T> {
    pub member: MapMember<T>,
    index: usize,
    /// The previous and the next node, if the object was large.
    links: Option<(u32, u32)>,
}

impl<T> Default for OrderedMap<T> {
    fn default() -> Self {
        Self(Members::Small(Box::default()))
    }
}

impl<T: Default + PartialEq> PartialEq for OrderedMap<T> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len()
            && self
                .iter()
                .all(|(name, value)| other.get(name) == Some(value))
    }
}

impl<T: Default> OrderedMap<T> {
    /// Collects about `len` members. A name that repeats keeps its first place and its last value.
    pub(super) fn collect<E>(
        len: usize,
        mut next: impl FnMut() -> Result<Option<MapMember<T>>, E>,
    ) -> Result<Self, E> {
        if len > SMALL_LEN_MAX {
            let mut members = LinkedMembers::with_capacity(len);
            while let Some((name, value)) = next()? {
                match members.find(&name) {
                    Some(index) => members.nodes[index].member.1 = value,
                    None => members.push((name, value)),
                }
            }
            members.shrink();
            return Ok(Self(Members::Large(members)));
        }
        let mut members = Vec::<MapMember<T>>::with_capacity(len);
        while let Some((name, value)) = next()? {
            match members.iter_mut().find(|(known, _)| *known == name) {
                Some((_, old)) => *old = value,
                None => members.push((name, value)),
            }
        }
        Ok(Self(Members::Small(into_exact_box(members))))
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Members::Small(members) => members.len(),
            Members::Large(members) => members.nodes.len(),
        }
    }

    fn at(&self, index: usize) -> &MapMember<T> {
        match &self.0 {
            Members::Small(members) => &members[index],
            Members::Large(members) => &members.nodes[index].member,
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        match &self.0 {
            Members::Small(members) => members.iter().position(|(known, _)| known == name),
            Members::Large(members) => members.find(name),
        }
    }

    pub(super) fn members(&self) -> impl ExactSizeIterator<Item = &MapMember<T>> {
        let mut link = match &self.0 {
            Members::Small(_) => NO_LINK,
            Members::Large(members) => members.first,
        };
        (0..self.len()).map(move |position| match &self.0 {
            Members::Small(members) => &members[position],
            Members::Large(members) => {
                let node = &members.nodes[link as usize];
                link = node.next;
                &node.member
            }
        })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.members().map(|(name, value)| (name.as_str(), value))
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.iter().map(|(name, _)| name)
    }

    /// Returns the object's own copy of the name, and the value.
    pub fn member(&self, name: &str) -> Option<(&str, &T)> {
        let (name, value) = self.at(self.find(name)?);
        Some((name, value))
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.member(name).map(|(_, value)| value)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        let index = self.find(name)?;
        Some(match &mut self.0 {
            Members::Small(members) => &mut members[index].1,
            Members::Large(members) => &mut members.nodes[index].member.1,
        })
    }

    /// Returns the size of the object's own buffers, without those of its names and values.
    pub(super) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Members::Small(members) => buffer_bytes(size_of_val(&**members)),
            Members::Large(members) => {
                buffer_bytes(size_of::<LinkedMembers<T>>())
                    + buffer_bytes(members.nodes.capacity() * size_of::<Node<T>>())
                    + buffer_bytes(members.table.allocation_size())
            }
        }
    }

    /// Adds a member whose name is new, at the end.
    pub(super) fn push(&mut self, member: MapMember<T>) {
        match &mut self.0 {
            Members::Large(members) => members.push(member),
            Members::Small(members) if members.len() < SMALL_LEN_MAX => {
                *members = mem::take(members).into_iter().chain([member]).collect();
            }
            Members::Small(members) => {
                let mut large = LinkedMembers::with_capacity(members.len() + 1);
                for member in mem::take(members).into_iter().chain([member]) {
                    large.push(member);
                }
                self.0 = Members::Large(large);
            }
        }
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<RemovedMember<T>> {
        let index = self.find(name)?;
        Some(match &mut self.0 {
            Members::Large(members) => members.remove(index),
            Members::Small(members) => {
                let mut rest = Vec::from(mem::take(members));
                let member = rest.remove(index);
                *members = into_exact_box(rest);
                RemovedMember {
                    member,
                    index,
                    links: None,
                }
            }
        })
    }

    /// Undoes a `remove`.
    pub(super) fn restore(&mut self, removed: RemovedMember<T>) {
        let RemovedMember {
            member,
            index,
            links,
        } = removed;
        if let (Some((previous, next)), Members::Large(members)) = (links, &mut self.0) {
            let node = Node {
                member,
                previous,
                next,
            };
            return members.insert(index, node);
        }
        // The object was small at the time of the removal. Members that came and went since may
        // have made it large.
        let mut members = match mem::take(self).0 {
            Members::Small(members) => Vec::from(members),
            Members::Large(members) => members.into_members(),
        };
        members.insert(index, member);
        self.0 = Members::Small(into_exact_box(members));
    }
}

impl<T: Default> LinkedMembers<T> {
    fn with_capacity(len: usize) -> Box<Self> {
        Box::new(Self {
            nodes: Vec::with_capacity(len),
            table: HashTable::with_capacity(len),
            hasher: RandomState::default(),
            first: NO_LINK,
            last: NO_LINK,
        })
    }

    fn into_members(mut self) -> Vec<MapMember<T>> {
        let mut link = self.first;
        let members = iter::from_fn(|| {
            let node = self.nodes.get_mut(link as usize)?;
            link = node.next;
            Some(mem::take(&mut node.member))
        });
        members.collect()
    }

    fn find(&self, name: &str) -> Option<usize> {
        let has_name = |index: &u32| self.nodes[*index as usize].member.0 == name;
        let found = self.table.find(self.hasher.hash_one(name), has_name);
        found.map(|index| *index as usize)
    }

    fn push(&mut self, member: MapMember<T>) {
        let node = Node {
            member,
            previous: self.last,
            next: NO_LINK,
        };
        self.insert(self.nodes.len(), node);
    }

    /// Puts `node` at `index`, and moves the node that was there to the end of the vector. This is
    /// the reverse of `remove`.
    fn insert(&mut self, index: usize, node: Node<T>) {
        let end = self.nodes.len();
        self.nodes
            .reserve_exact(grown_capacity(end + 1, self.nodes.capacity()) - end);
        self.nodes.push(node);
        if index != end {
            self.nodes.swap(index, end);
            self.note_move(index, end);
        }
        self.link(index);
        let hash = |index: &u32| hash_of(&self.hasher, &self.nodes[*index as usize]);
        self.table
            .insert_unique(hash(&(index as u32)), index as u32, hash);
    }

    /// Removes the node at `index`. The last node of the vector fills the hole.
    fn remove(&mut self, index: usize) -> RemovedMember<T> {
        let Node { previous, next, .. } = self.nodes[index];
        *self.link_after(previous) = next;
        *self.link_before(next) = previous;
        let hash = hash_of(&self.hasher, &self.nodes[index]);
        let listed = self
            .table
            .find_entry(hash, |listed| *listed as usize == index);
        listed.expect("every node is in the table").remove();
        let member = self.nodes.swap_remove(index).member;
        if index < self.nodes.len() {
            self.note_move(self.nodes.len(), index);
        }
        self.shrink();
        RemovedMember {
            member,
            index,
            links: Some((previous, next)),
        }
    }

    fn note_move(&mut self, from: usize, to: usize) {
        self.link(to);
        let hash = hash_of(&self.hasher, &self.nodes[to]);
        let listed = self.table.find_mut(hash, |listed| *listed as usize == from);
        *listed.expect("every node is in the table") = to as u32;
    }

    /// Makes the neighbours that a node names point to it.
    fn link(&mut self, index: usize) {
        let Node { previous, next, .. } = self.nodes[index];
        *self.link_after(previous) = index as u32;
        *self.link_before(next) = index as u32;
    }

    fn link_after(&mut self, link: u32) -> &mut u32 {
        let node = self.nodes.get_mut(link as usize);
        node.map_or(&mut self.first, |node| &mut node.next)
    }

    fn link_before(&mut self, link: u32) -> &mut u32 {
        let node = self.nodes.get_mut(link as usize);
        node.map_or(&mut self.last, |node| &mut node.previous)
    }

    fn shrink(&mut self) {
        let capacity = shrunk_capacity(self.nodes.len(), self.nodes.capacity());
        if capacity < self.nodes.capacity() {
            self.nodes.shrink_to(capacity);
            let hash = |index: &u32| hash_of(&self.hasher, &self.nodes[*index as usize]);
            self.table.shrink_to(capacity, hash);
        }
    }
}

fn hash_of<T>(hasher: &RandomState, node: &Node<T>) -> u64 {
    hasher.hash_one(node.member.0.as_str())
}
