//! An import reports what it has copied, what it has left out, and the settings that the data
//! needs.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::json::serialize_bytes;

const LISTED_MAX: usize = 100_000;

/// The report covers a whole import.
#[derive(Debug, Default, Serialize)]
pub struct ImportReport {
    /// The number of keys copied. `SCAN` can return a key twice while the source's table shrinks,
    /// and the key then counts twice.
    pub keys: u64,
    /// The first `LISTED_MAX` items that were left out.
    pub left_out: Vec<LeftOut>,
    pub left_out_count: u64,
    /// The lowest value of each flag that the data needs, where the flag's default is lower.
    pub settings: BTreeMap<&'static str, usize>,
    pub source_may_have_changed: bool,
    pub digest: String,
}

/// A key, or some other item of the source, was not copied for this reason.
#[derive(Debug, Serialize)]
pub struct LeftOut {
    /// The database is `None` for an item that is not a key.
    pub db: Option<u64>,
    #[serde(serialize_with = "serialize_bytes")]
    pub name: Vec<u8>,
    pub reason: String,
}

impl ImportReport {
    pub(super) fn leave_out(&mut self, db: Option<u64>, name: &[u8], reason: impl Into<String>) {
        let name = name.into();
        let reason = reason.into();
        self.left_out_count += 1;
        if self.left_out.len() < LISTED_MAX {
            self.left_out.push(LeftOut { db, name, reason });
        }
    }

    pub(super) fn require(&mut self, flag: &'static str, needed: usize, default: usize) {
        if needed > default {
            let value = self.settings.entry(flag).or_default();
            *value = needed.max(*value);
        }
    }
}
