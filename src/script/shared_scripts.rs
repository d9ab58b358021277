//! A server's shards share the texts of recent scripts, so that `EVALSHA` works on every shard.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use super::sha::Sha;

/// The most scripts that are kept of those that only `EVAL` has brought, here and in each shard's
/// cache. Some programs generate a new script for each call.
pub const UNPINNED_MAX: usize = 500;

const TEXT_BYTES_MAX: usize = 8 << 20;

/// The latest scripts that `EVAL` has brought to any shard. A client that has sent a script once
/// names it by its SHA-1 from then on, whichever shard its keys are on.
#[derive(Default)]
pub struct SharedScripts(Mutex<VecDeque<(Sha, Arc<[u8]>)>>);

impl SharedScripts {
    fn locked(&self) -> MutexGuard<'_, VecDeque<(Sha, Arc<[u8]>)>> {
        self.0.lock().expect("no holder panics")
    }

    pub(super) fn get(&self, sha: &Sha) -> Option<Arc<[u8]>> {
        let texts = self.locked();
        Some(texts.iter().find(|(known, _)| known == sha)?.1.clone())
    }

    pub(super) fn add(&self, sha: Sha, text: &[u8]) {
        let mut texts = self.locked();
        texts.retain(|(known, _)| *known != sha);
        let mut bytes = text.len() + texts.iter().map(|(_, text)| text.len()).sum::<usize>();
        while (texts.len() >= UNPINNED_MAX || bytes > TEXT_BYTES_MAX)
            && let Some((_, oldest)) = texts.pop_front()
        {
            bytes -= oldest.len();
        }
        texts.push_back((sha, text.into()));
    }

    pub(super) fn clear(&self) {
        self.locked().clear();
    }
}
