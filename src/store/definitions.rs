//! A keyspace keeps the server's definitions as plain bytes. Other modules give them their meaning.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::record::{DefinitionEdit, DefinitionKind, Op};

/// A reader that is further behind than this many changes must compare all definitions.
const RECENT_CHANGES_MAX: usize = 1024;
/// What a definition takes in a snapshot besides its name and body.
const OVERHEAD_BYTES: usize = 32;

/// The body of a definition. Copies of a table share their bodies.
pub type DefinitionBody = Arc<[u8]>;

/// A table of definitions, which also remembers its latest changes for the caches built from it.
#[derive(Clone, Default)]
pub struct Definitions {
    by_kind: [BTreeMap<Box<[u8]>, DefinitionBody>; DefinitionKind::ALL.len()],
    bytes_by_kind: [usize; DefinitionKind::ALL.len()],
    version: u64,
    /// The definitions that the latest changes have touched, oldest first.
    recent_changes: VecDeque<(DefinitionKind, Box<[u8]>)>,
}

impl Definitions {
    pub fn get(&self, kind: DefinitionKind, name: &[u8]) -> Option<&DefinitionBody> {
        self.by_kind[kind as usize].get(name)
    }

    /// Returns the names and bodies of one kind, in order of name.
    pub fn iter(&self, kind: DefinitionKind) -> impl Iterator<Item = (&[u8], &DefinitionBody)> {
        let definitions = self.by_kind[kind as usize].iter();
        definitions.map(|(name, body)| (&**name, body))
    }

    pub fn has_any(&self, kind: DefinitionKind) -> bool {
        !self.by_kind[kind as usize].is_empty()
    }

    /// Returns the most that the definitions of one kind take in a snapshot.
    pub fn bytes_of(&self, kind: DefinitionKind) -> usize {
        self.bytes_by_kind[kind as usize]
    }

    /// Returns the most that all definitions take in a snapshot.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes_by_kind.iter().sum()
    }

    /// Returns a number that rises with every change. It is not stored data.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Returns the names of one kind that have changed since `version`, or `None` if that was too
    /// long ago to tell.
    pub fn changed_since(
        &self,
        kind: DefinitionKind,
        version: u64,
    ) -> Option<impl Iterator<Item = &[u8]>> {
        let count = usize::try_from(self.version.checked_sub(version)?).ok()?;
        let first = self.recent_changes.len().checked_sub(count)?;
        let changes = self.recent_changes.range(first..);
        Some(changes.filter_map(move |(changed, name)| (*changed == kind).then_some(&**name)))
    }

    /// Sets a definition, or with `None` deletes it. Returns its previous body.
    pub fn set(
        &mut self,
        kind: DefinitionKind,
        name: &[u8],
        body: Option<DefinitionBody>,
    ) -> Option<DefinitionBody> {
        let size = |body: &Option<DefinitionBody>| {
            body.as_ref()
                .map_or(0, |body| name.len() + body.len() + OVERHEAD_BYTES)
        };
        self.bytes_by_kind[kind as usize] += size(&body);
        let definitions = &mut self.by_kind[kind as usize];
        let old = match body {
            Some(body) => definitions.insert(name.into(), body),
            None => definitions.remove(name),
        };
        self.bytes_by_kind[kind as usize] -= size(&old);
        self.version += 1;
        if self.recent_changes.len() == RECENT_CHANGES_MAX {
            self.recent_changes.pop_front();
        }
        self.recent_changes.push_back((kind, name.into()));
        old
    }

    /// Takes the contents of `other`. Every cache of this table must then compare all definitions.
    pub fn replace(&mut self, other: &Self) {
        *self = Self {
            by_kind: other.by_kind.clone(),
            bytes_by_kind: other.bytes_by_kind,
            version: self.version + 1,
            recent_changes: VecDeque::new(),
        };
    }

    /// Adds the definitions that another thread has loaded, whose names differ from these.
    pub(super) fn absorb(&mut self, other: &Self) {
        for kind in DefinitionKind::ALL {
            for (name, body) in other.iter(kind) {
                self.set(kind, name, Some(body.clone()));
            }
        }
    }

    /// Returns the ops that rebuild the table.
    pub fn describe(&self) -> impl Iterator<Item = Op<'_>> {
        DefinitionKind::ALL.into_iter().flat_map(|kind| {
            self.iter(kind)
                .map(move |(name, body)| Op::of_shard(name, DefinitionEdit::Set { kind, body }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use DefinitionKind::{Library, User};

    fn changed(definitions: &Definitions, version: u64) -> Option<Vec<&[u8]>> {
        Some(definitions.changed_since(Library, version)?.collect())
    }

    #[test]
    fn a_cache_is_told_the_recent_changes_and_otherwise_to_compare_everything() {
        let mut definitions = Definitions::default();
        definitions.set(Library, b"a", Some([1].into()));
        definitions.set(User, b"b", Some([1].into()));
        definitions.set(Library, b"c", None);
        assert_eq!(changed(&definitions, 0), Some(vec![&b"a"[..], b"c"]));
        assert_eq!(changed(&definitions, 3), Some(vec![]));
        for _ in 0..RECENT_CHANGES_MAX - 1 {
            definitions.set(User, b"b", None);
        }
        assert_eq!(changed(&definitions, 2), Some(vec![&b"c"[..]]));
        assert_eq!(changed(&definitions, 1), None);
        assert_eq!(definitions.bytes(), 2 + OVERHEAD_BYTES);

        let version = definitions.version();
        definitions.replace(&Definitions::default());
        assert_eq!(changed(&definitions, version), None);
        assert_eq!(definitions.bytes(), 0);
    }
}
