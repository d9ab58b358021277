//! All hash commands look up and remove fields through these helpers.

use crate::commands::Txn;
use crate::record::HashEdit;
use crate::store::hash::{Hash, HashField};

/// Looks up a field. A missing key counts as an empty hash.
#[inline]
pub fn field_of<'k>(hash: Option<Hash<'k>>, name: &[u8]) -> Option<HashField<'k>> {
    hash?.get(name)
}

/// Emits the removal of fields, which must be distinct and in the hash.
pub fn remove_fields(tx: &mut Txn, key: &[u8], hash: Option<Hash>, names: Vec<&[u8]>) {
    let len = hash.map_or(0, Hash::len);
    tx.emit_removal(key, names.len(), len, HashEdit::Remove(names));
}
