//! Most files in a data directory or a backup are named by an id and an extension that shows their
//! kind.

use serde::{Deserialize, Serialize};

/// `FileKind` is the kind of a numbered file, which its extension shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    Segment,
    Snapshot,
    /// Bytes that were cut from a torn tail, kept for the operator.
    Torn,
    /// A file that is still being written, or that a crash left behind.
    Temporary,
    /// A backup's list of files, which takes the place of a manifest.
    Catalog,
}

impl FileKind {
    pub fn name(self, id: u64) -> String {
        let extension = match self {
            Self::Segment => "wal",
            Self::Snapshot => "snap",
            Self::Torn => "torn",
            Self::Temporary => "tmp",
            Self::Catalog => "catalog",
        };
        format!("{id:012}.{extension}")
    }

    pub fn parse(name: &str) -> Option<(Self, u64)> {
        let id = name
            .split_once('.')?
            .0
            .parse()
            .ok()
            .filter(|id| *id <= i64::MAX as u64)?;
        let kinds = [
            Self::Segment,
            Self::Snapshot,
            Self::Torn,
            Self::Temporary,
            Self::Catalog,
        ];
        Some((kinds.into_iter().find(|kind| kind.name(id) == name)?, id))
    }
}
