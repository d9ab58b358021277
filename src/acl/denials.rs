//! The server keeps its latest refusals and failed logins, for `ACL LOG`.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use super::missing::AccessContext;

const KEPT_DENIALS: usize = 128;
/// A refusal that is repeated within this time only raises the count of the earlier entry.
const MERGED_MS: u64 = 60_000;

/// The latest denials of all shards.
#[derive(Default)]
pub struct Denials(Mutex<DenialList>);

#[derive(Default)]
struct DenialList {
    newest_first: VecDeque<Denial>,
    next_id: u64,
}

/// A denied attempt says who was refused what. Equal attempts share one entry.
#[derive(Clone, PartialEq)]
pub struct DeniedAttempt {
    pub context: AccessContext,
    /// The reason is `auth`, `command`, `key` or `channel`.
    pub reason: &'static str,
    /// The command, key or channel that was refused.
    pub object: String,
    pub user: String,
}

/// A denial is one entry of `ACL LOG`.
#[derive(Clone)]
pub struct Denial {
    pub id: u64,
    pub attempt: DeniedAttempt,
    pub count: u64,
    /// The last client's line in `CLIENT LIST`.
    pub client: String,
    pub first_ms: u64,
    pub last_ms: u64,
}

impl Denials {
    fn lock(&self) -> MutexGuard<'_, DenialList> {
        self.0.lock().expect("no holder panics")
    }

    pub fn add(&self, attempt: DeniedAttempt, client: &str, now_ms: u64) {
        let list = &mut *self.lock();
        let is_same = |denial: &Denial| {
            denial.attempt == attempt && now_ms.saturating_sub(denial.last_ms) < MERGED_MS
        };
        let same = list.newest_first.iter().position(is_same);
        let (id, count, first_ms) = match same.and_then(|index| list.newest_first.remove(index)) {
            Some(earlier) => (earlier.id, earlier.count, earlier.first_ms),
            None => (list.next_id, 0, now_ms),
        };
        list.next_id = list.next_id.max(id + 1);
        list.newest_first.truncate(KEPT_DENIALS - 1);
        list.newest_first.push_front(Denial {
            id,
            attempt,
            count: count + 1,
            client: format!("{client:.1024}"),
            first_ms,
            last_ms: now_ms,
        });
    }

    pub fn newest(&self, count: usize) -> Vec<Denial> {
        self.lock()
            .newest_first
            .iter()
            .take(count)
            .cloned()
            .collect()
    }

    pub fn clear(&self) {
        self.lock().newest_first.clear();
    }
}
