//! A small coordination value is packed into its entry, in the encoding of the log.

use serde::{Deserialize, Serialize};

use crate::record::{CoordinationValue, SemaphoreHolder, codec};

const ENCODED_BYTES_MAX: usize = 32;

/// This is the payload of an entry that has `Encoding::Coordination`.
#[derive(Serialize, Deserialize)]
pub enum PackedCoordination {
    Value(CoordinationValue),
    /// A semaphore that has never had several holders at once.
    OnlyHolder(SemaphoreHolder),
}

impl PackedCoordination {
    /// Decodes the payload of an entry that has `Encoding::Coordination`.
    pub fn decode(payload: &[u8]) -> Self {
        codec::decode(payload).expect("`with_bytes` encoded the payload")
    }

    /// Encodes the value, and passes the bytes to `take`.
    pub(super) fn with_bytes<T>(&self, take: impl FnOnce(&[u8]) -> T) -> T {
        let mut bytes = [0; ENCODED_BYTES_MAX];
        let len = codec::encode_short(self, &mut bytes);
        take(&bytes[..len])
    }
}
