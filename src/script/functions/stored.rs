//! The function libraries are definitions in the log. A shard's compiled functions are a cache of them.

use std::collections::BTreeSet;

use crate::record::DefinitionKind::Library;
use crate::store::{DefinitionBody, Definitions};

/// A library's name, with its stored code, or `None` if it is not stored.
pub type StoredLibrary = (Vec<u8>, Option<DefinitionBody>);

/// The cache state says which of a shard's compiled libraries may differ from the stored ones.
#[derive(Default)]
pub struct CacheState {
    /// The version of the definitions that the cache last followed.
    version: Option<u64>,
    /// The libraries that commands have changed since then. Their records may not have been committed.
    touched: BTreeSet<Vec<u8>>,
}

impl CacheState {
    #[inline]
    pub fn is_current(&self, version: u64) -> bool {
        self.version == Some(version) && self.touched.is_empty()
    }

    pub fn touch(&mut self, name: &[u8]) {
        self.touched.insert(name.into());
    }

    /// Has the next `take_outdated` compare all libraries.
    pub fn invalidate(&mut self) {
        self.version = None;
    }

    /// Returns the stored state of every library that may be out of date. `cached` has the names of
    /// all compiled libraries.
    pub fn take_outdated<'n>(
        &mut self,
        definitions: &Definitions,
        cached: impl Iterator<Item = &'n Vec<u8>>,
    ) -> Vec<StoredLibrary> {
        let mut names = std::mem::take(&mut self.touched);
        let followed = self.version.replace(definitions.version());
        match followed.and_then(|version| definitions.changed_since(Library, version)) {
            Some(changed) => names.extend(changed.map(Vec::from)),
            None => {
                names.extend(cached.cloned());
                names.extend(definitions.iter(Library).map(|(name, _)| name.into()));
            }
        }
        let with_code = |name: Vec<u8>| {
            let code = definitions.get(Library, &name).cloned();
            (name, code)
        };
        names.into_iter().map(with_code).collect()
    }
}
