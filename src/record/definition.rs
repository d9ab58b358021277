//! A definition is state of the whole server that belongs to no key, such as a function library.
//!
//! Definitions are records in shard 0's log. So they are recovered, replicated, backed up and
//! restored like keys. No flush touches them, and no change feed shows them.

use serde::{Deserialize, Serialize};

use super::codec;

/// The kinds of definition. Each kind has its own names. The order is the disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DefinitionKind {
    /// The body is the code of a function library. If it does not begin with `#!`, it is the body of
    /// one function, which has the library's name.
    Library,
    /// The body is an ACL user's rules, separated by spaces. Passwords are in it as hashes.
    User,
    /// The body is a cluster's map as JSON, and the name is that of the server's group.
    ClusterMap,
}

impl DefinitionKind {
    pub const ALL: [Self; 3] = [Self::Library, Self::User, Self::ClusterMap];
}

/// A change to the definition that the op's key names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DefinitionEdit<'a> {
    /// Creates or replaces the definition.
    Set {
        kind: DefinitionKind,
        #[serde(serialize_with = "codec::bytes")]
        body: &'a [u8],
    },
    Delete(DefinitionKind),
}

impl DefinitionEdit<'_> {
    pub fn kind(self) -> DefinitionKind {
        match self {
            Self::Set { kind, .. } | Self::Delete(kind) => kind,
        }
    }
}
