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

/// One entry of `ACL LOG`.
#[derive(Clone)]
pub struct Denial {
    pub id: u64,
    /// The reason, the context, the object and the user's name.
    pub what: [String; 4],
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

    pub fn add(
        &self,
        context: AccessContext,
        [reason, object, user]: [&str; 3],
        client: &str,
        now_ms: u64,
    ) {
        let context = match context {
            AccessContext::TopLevel => "toplevel",
            AccessContext::Transaction => "multi",
            AccessContext::Script => "lua",
        };
        let what = [reason, context, object, user];
        let list = &mut *self.lock();
        let is_same = |denial: &Denial| {
            denial.what == what && now_ms.saturating_sub(denial.last_ms) < MERGED_MS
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
            what: what.map(String::from),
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
