//! Keys and values are arbitrary bytes, which JSON reports need a notation for.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serializer;

/// Serializes bytes as a string if they are UTF-8, and as `{"base64": ...}` otherwise.
pub fn serialize_bytes<S: Serializer>(
    bytes: &impl AsRef<[u8]>,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    match str::from_utf8(bytes.as_ref()) {
        Ok(text) => to.serialize_str(text),
        Err(_) => to.collect_map([("base64", BASE64_STANDARD.encode(bytes))]),
    }
}
