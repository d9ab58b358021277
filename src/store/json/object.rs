//! A JSON object. It keeps its members in order, and finds, adds or removes one in constant time.

use std::hash::BuildHasher;
use std::{iter, mem};

use compact_str::CompactString;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::JsonValue;
use super::size::{buffer, exact, grown, shrunk};

/// Up to this many members have no table and no spare room, and each edit copies them.
const SMALL_LEN_MAX: usize = 16;
/// The link past either end of the list. No document is long enough to have that many members.
const NO_LINK: u32 = u32::MAX;

pub type Member = (CompactString, JsonValue);

#[derive(Clone)]
pub struct Object(Members);

#[derive(Clone)]
enum Members {
    Small(Box<[Member]>),
    Large(Box<LinkedMembers>),
}

/// A doubly linked list in a vector without holes, and a table of its slots by name.
#[derive(Clone)]
struct LinkedMembers {
    slots: Vec<Slot>,
    table: HashTable<u32>,
    hasher: RandomState,
    first: u32,
    last: u32,
}

#[derive(Clone)]
struct Slot {
    member: Member,
    previous: u32,
    next: u32,
}

/// A member that was removed, with what it takes to put it back. That works only once all later
/// edits of the object have been taken back.
pub struct Removed {
    pub member: Member,
    index: usize,
    /// The previous and the next slot, if the object was large.
    links: Option<(u32, u32)>,
}

impl Default for Object {
    fn default() -> Self {
        Self(Members::Small(Box::default()))
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len()
            && self
                .iter()
                .all(|(name, value)| other.get(name) == Some(value))
    }
}

impl Object {
    /// Collects about `len` members. A name that repeats keeps its first place and its last value.
    pub(super) fn collect<E>(
        len: usize,
        mut next: impl FnMut() -> Result<Option<Member>, E>,
    ) -> Result<Self, E> {
        if len > SMALL_LEN_MAX {
            let mut members = LinkedMembers::with_capacity(len);
            while let Some((name, value)) = next()? {
                match members.find(&name) {
                    Some(index) => members.slots[index].member.1 = value,
                    None => members.push((name, value)),
                }
            }
            members.shrink();
            return Ok(Self(Members::Large(members)));
        }
        let mut members = Vec::<Member>::with_capacity(len);
        while let Some((name, value)) = next()? {
            match members.iter_mut().find(|(known, _)| *known == name) {
                Some((_, old)) => *old = value,
                None => members.push((name, value)),
            }
        }
        Ok(Self(Members::Small(exact(members))))
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Members::Small(members) => members.len(),
            Members::Large(members) => members.slots.len(),
        }
    }

    fn at(&self, index: usize) -> &Member {
        match &self.0 {
            Members::Small(members) => &members[index],
            Members::Large(members) => &members.slots[index].member,
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        match &self.0 {
            Members::Small(members) => members.iter().position(|(known, _)| known == name),
            Members::Large(members) => members.find(name),
        }
    }

    pub(super) fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        let mut link = match &self.0 {
            Members::Small(_) => NO_LINK,
            Members::Large(members) => members.first,
        };
        (0..self.len()).map(move |position| match &self.0 {
            Members::Small(members) => &members[position],
            Members::Large(members) => {
                let slot = &members.slots[link as usize];
                link = slot.next;
                &slot.member
            }
        })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &JsonValue)> {
        self.members().map(|(name, value)| (name.as_str(), value))
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.iter().map(|(name, _)| name)
    }

    /// Also gives the object's own copy of the name.
    pub fn member(&self, name: &str) -> Option<(&str, &JsonValue)> {
        let (name, value) = self.at(self.find(name)?);
        Some((name, value))
    }

    pub fn get(&self, name: &str) -> Option<&JsonValue> {
        self.member(name).map(|(_, value)| value)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut JsonValue> {
        let index = self.find(name)?;
        Some(match &mut self.0 {
            Members::Small(members) => &mut members[index].1,
            Members::Large(members) => &mut members.slots[index].member.1,
        })
    }

    /// Its own buffers, without those of its names and values.
    pub(super) fn heap_bytes(&self) -> usize {
        match &self.0 {
            Members::Small(members) => buffer(size_of_val(&**members)),
            Members::Large(members) => {
                buffer(size_of::<LinkedMembers>())
                    + buffer(members.slots.capacity() * size_of::<Slot>())
                    + buffer(members.table.allocation_size())
            }
        }
    }

    /// Adds a member whose name is new, at the end.
    pub(super) fn push(&mut self, member: Member) {
        match &mut self.0 {
            Members::Large(members) => members.push(member),
            Members::Small(members) if members.len() < SMALL_LEN_MAX => {
                *members = mem::take(members).into_iter().chain([member]).collect();
            }
            Members::Small(members) => {
                let mut large = LinkedMembers::with_capacity(members.len() + 1);
                let all = mem::take(members).into_iter().chain([member]);
                all.for_each(|member| large.push(member));
                self.0 = Members::Large(large);
            }
        }
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Removed> {
        let index = self.find(name)?;
        Some(match &mut self.0 {
            Members::Large(members) => members.remove(index),
            Members::Small(members) => {
                let mut rest = Vec::from(mem::take(members));
                let member = rest.remove(index);
                *members = exact(rest);
                Removed {
                    member,
                    index,
                    links: None,
                }
            }
        })
    }

    /// Takes back a `remove`.
    pub(super) fn restore(&mut self, removed: Removed) {
        let Removed {
            member,
            index,
            links,
        } = removed;
        if let (Some((previous, next)), Members::Large(members)) = (links, &mut self.0) {
            let slot = Slot {
                member,
                previous,
                next,
            };
            return members.insert(index, slot);
        }
        // The object was small then. Members that came and went since may have made it large.
        let mut members = match mem::take(self).0 {
            Members::Small(members) => Vec::from(members),
            Members::Large(members) => members.into_members(),
        };
        members.insert(index, member);
        self.0 = Members::Small(exact(members));
    }
}

impl LinkedMembers {
    fn with_capacity(len: usize) -> Box<Self> {
        Box::new(Self {
            slots: Vec::with_capacity(len),
            table: HashTable::with_capacity(len),
            hasher: RandomState::default(),
            first: NO_LINK,
            last: NO_LINK,
        })
    }

    fn into_members(mut self) -> Vec<Member> {
        let mut link = self.first;
        let members = iter::from_fn(|| {
            let slot = self.slots.get_mut(link as usize)?;
            link = slot.next;
            Some(mem::take(&mut slot.member))
        });
        members.collect()
    }

    fn find(&self, name: &str) -> Option<usize> {
        let has_name = |index: &u32| self.slots[*index as usize].member.0 == name;
        let found = self.table.find(self.hasher.hash_one(name), has_name);
        found.map(|index| *index as usize)
    }

    fn push(&mut self, member: Member) {
        let slot = Slot {
            member,
            previous: self.last,
            next: NO_LINK,
        };
        self.insert(self.slots.len(), slot);
    }

    /// Moves the slot at `index` to the end of the vector, which is the reverse of `remove`.
    fn insert(&mut self, index: usize, slot: Slot) {
        let end = self.slots.len();
        self.slots
            .reserve_exact(grown(end + 1, self.slots.capacity()) - end);
        self.slots.push(slot);
        if index != end {
            self.slots.swap(index, end);
            self.note_move(index, end);
        }
        self.link(index);
        let hash = |index: &u32| hash_of(&self.hasher, &self.slots[*index as usize]);
        self.table
            .insert_unique(hash(&(index as u32)), index as u32, hash);
    }

    /// The last slot of the vector fills the hole.
    fn remove(&mut self, index: usize) -> Removed {
        let Slot { previous, next, .. } = self.slots[index];
        *self.link_after(previous) = next;
        *self.link_before(next) = previous;
        let hash = hash_of(&self.hasher, &self.slots[index]);
        let listed = self
            .table
            .find_entry(hash, |listed| *listed as usize == index);
        listed.expect("every slot is in the table").remove();
        let member = self.slots.swap_remove(index).member;
        if index < self.slots.len() {
            self.note_move(self.slots.len(), index);
        }
        self.shrink();
        Removed {
            member,
            index,
            links: Some((previous, next)),
        }
    }

    fn note_move(&mut self, from: usize, to: usize) {
        self.link(to);
        let hash = hash_of(&self.hasher, &self.slots[to]);
        let listed = self.table.find_mut(hash, |listed| *listed as usize == from);
        *listed.expect("every slot is in the table") = to as u32;
    }

    /// Makes the neighbours that a slot names point to it.
    fn link(&mut self, index: usize) {
        let Slot { previous, next, .. } = self.slots[index];
        *self.link_after(previous) = index as u32;
        *self.link_before(next) = index as u32;
    }

    fn link_after(&mut self, link: u32) -> &mut u32 {
        let slot = self.slots.get_mut(link as usize);
        slot.map_or(&mut self.first, |slot| &mut slot.next)
    }

    fn link_before(&mut self, link: u32) -> &mut u32 {
        let slot = self.slots.get_mut(link as usize);
        slot.map_or(&mut self.last, |slot| &mut slot.previous)
    }

    fn shrink(&mut self) {
        let capacity = shrunk(self.slots.len(), self.slots.capacity());
        if capacity < self.slots.capacity() {
            self.slots.shrink_to(capacity);
            let hash = |index: &u32| hash_of(&self.hasher, &self.slots[*index as usize]);
            self.table.shrink_to(capacity, hash);
        }
    }
}

fn hash_of(hasher: &RandomState, slot: &Slot) -> u64 {
    hasher.hash_one(slot.member.0.as_str())
}
