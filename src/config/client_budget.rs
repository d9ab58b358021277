//! The setting `maxmemory-clients`, and its default.

use super::kind::{Kind, Size};
use super::{Config, GIB, PIB};

const AUTO: &str = "auto";
const AUTO_BYTES_MAX: u64 = 2 * GIB;

/// A size, or `auto`, which is `None`.
pub struct SizeOrAuto;

const SIZE: Size = Size(0..=PIB);

impl Kind<Option<usize>> for SizeOrAuto {
    const PLACEHOLDER: &str = "SIZE";

    fn expected(&self) -> String {
        format!("{}, or {AUTO}", Kind::<usize>::expected(&SIZE))
    }

    fn parse(&self, text: &str) -> Option<Option<usize>> {
        if text.trim().eq_ignore_ascii_case(AUTO) {
            return Some(None);
        }
        SIZE.parse(text).map(Some)
    }

    fn show(&self, value: &Option<usize>) -> String {
        value.map_or(AUTO.into(), |bytes| SIZE.show(&bytes))
    }

    fn to_toml(&self, value: &Option<usize>) -> toml_edit::Value {
        value.map_or(AUTO.into(), |bytes| SIZE.to_toml(&bytes))
    }
}

impl Config {
    /// The memory for the buffers of all clients of all shards. 0 is no limit.
    pub fn client_budget_bytes(&self) -> usize {
        // One value can be in a request, in the copy of that for another shard, and in the reply.
        self.maxmemory_clients
            .unwrap_or((AUTO_BYTES_MAX as usize).max(4 * self.max_value_bytes))
    }
}
