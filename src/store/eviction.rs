//! The eviction sampler chooses the keys to evict. Removing them is an op like any other.
//!
//! A clock hand goes round the buckets of each database. Of the keys that it passes, the sixteenth
//! that the policy values least become the next candidates. The hand never takes a protected key,
//! such as a lease, and it skips the tables that hold only protected keys.

use std::collections::HashMap;

use super::coordination::is_protected;
use super::database::{EvictableCounts, TABLES_PER_DATABASE};
use super::keyspace::Keyspace;
use super::large::Entry;
use super::usage::UsageTracker;
use crate::config::Eviction;

const SAMPLE_LEN: usize = 256;
const SAMPLED_PER_CANDIDATE: usize = 16;
/// Where few keys may be evicted, sampling stops with what it has after passing this many keys.
const PASSED_MAX: usize = 16 << 10;

/// The sampler keeps the state of one shard's search for keys to evict.
#[derive(Default)]
pub struct EvictionSampler {
    /// The candidates that have not been handed out yet. The last is to be evicted first.
    chosen: Vec<EvictionCandidate>,
    /// The policy by which the candidates were chosen.
    chosen_under: Option<Eviction>,
    hands: HashMap<u8, ClockHand>,
    rounds: u64,
    passed_keys: u64,
    fruitless_steps: u64,
}

/// A candidate is a key that has been chosen for eviction.
pub struct EvictionCandidate {
    pub db: u8,
    pub key: Box<[u8]>,
    /// The usage stamp and the deadline that the key had when it was chosen.
    state: (u32, Option<u64>),
}

/// The position in one database at which sampling continues.
#[derive(Default)]
struct ClockHand {
    table_index: usize,
    bucket: usize,
    /// The number of tables that the hand has left behind since it last found a key.
    tables_since_find: usize,
    /// The buckets whose `earliest_deadline` suggested keys with deadlines, but which had none.
    /// `search` refreshes that field. Each is the index of a table and of a bucket.
    stale_buckets: Vec<(usize, usize)>,
}

impl EvictionSampler {
    /// Returns how many keys the search has looked at so far, which is the measure of its work.
    pub fn passed_keys(&self) -> u64 {
        self.passed_keys
    }

    /// Returns how often the search has had to stop before it found a key.
    pub fn fruitless_steps(&self) -> u64 {
        self.fruitless_steps
    }

    /// Returns the next few keys to evict, all distinct, and no more than are needed to free
    /// `bytes`.
    ///
    /// The list is empty if a bounded search has found no key yet. The result is `None` if the
    /// policy allows no key to be evicted.
    pub fn search(
        &mut self,
        keyspace: &mut Keyspace,
        policy: Eviction,
        bytes: usize,
    ) -> Option<Vec<EvictionCandidate>> {
        if policy == Eviction::Never {
            return None;
        }
        if self.chosen_under.replace(policy) != Some(policy) {
            self.chosen.clear();
        }
        if self.chosen.is_empty() {
            let may_find_some = self.choose(keyspace, policy);
            for (db, hand) in &mut self.hands {
                for (table_index, bucket) in hand.stale_buckets.drain(..) {
                    keyspace.database_mut(*db).tables[table_index].find_due(
                        bucket,
                        u64::MAX,
                        |_| {},
                    );
                }
            }
            if !may_find_some {
                return None;
            }
        }
        let mut taken = Vec::new();
        let mut freed = 0;
        while freed < bytes
            && let Some(candidate) = self.chosen.pop()
        {
            let entry = keyspace.database(candidate.db).get(&candidate.key);
            if let Some(entry) = entry
                && state_of(entry) == candidate.state
                && may_evict(keyspace, entry)
            {
                freed += entry.memory_bytes();
                taken.push(candidate);
            }
        }
        self.fruitless_steps += u64::from(taken.is_empty());
        Some(taken)
    }

    /// Samples keys and chooses candidates among them. Returns whether it has chosen some, or may
    /// do so when it is called again.
    fn choose(&mut self, keyspace: &Keyspace, policy: Eviction) -> bool {
        let wants_deadlines = matches!(policy, Eviction::VolatileLru | Eviction::VolatileTtl);
        let mut eligible = Vec::from_iter(keyspace.databases().map(|(db, database)| {
            let tables = database.evictable.iter();
            let count: usize = tables
                .map(|counts| eligible_in(counts, wants_deadlines))
                .sum();
            (db, count)
        }));
        eligible.retain(|(_, count)| *count > 0);
        let total: usize = eligible.iter().map(|(_, count)| count).sum();
        // Ties are broken at random. If the position decided, the same cold keys would survive
        // every round.
        self.rounds += 1;
        let mut sample = Vec::new();
        let mut rng = fastrand::Rng::with_seed(self.rounds);
        for &(db, count) in &eligible {
            let request = SampleRequest {
                db,
                wants_deadlines,
                found_max: (SAMPLE_LEN * count).div_ceil(total).min(count),
                passed_max: PASSED_MAX / eligible.len(),
            };
            let hand = self.hands.entry(db).or_default();
            self.passed_keys += hand.sample(keyspace, request, |entry| {
                sample.push((
                    (retention_score(entry, &keyspace.usage, policy), rng.u32(..)),
                    db,
                    entry,
                ));
            });
        }
        if sample.is_empty() {
            // The counts include the keys of migrating slots, which may not be evicted. So only a
            // full round shows that there are no other keys.
            let has_gone_round =
                |(db, _): &(u8, usize)| self.hands[db].tables_since_find > TABLES_PER_DATABASE;
            let is_exhausted =
                keyspace.slots.has_migrating_slots() && eligible.iter().all(has_gone_round);
            if total > 0 && !is_exhausted {
                return true;
            }
            for hand in self.hands.values_mut() {
                hand.tables_since_find = 0;
            }
            return false;
        }
        let last = (sample.len() - 1) / SAMPLED_PER_CANDIDATE;
        sample.select_nth_unstable_by_key(last, |(score, ..)| *score);
        sample[..=last].sort_unstable_by_key(|(score, ..)| *score);
        let candidates = sample[..=last]
            .iter()
            .rev()
            .map(|&(_, db, entry)| EvictionCandidate {
                db,
                key: entry.key().into(),
                state: state_of(entry),
            });
        self.chosen.extend(candidates);
        true
    }
}

/// What a clock hand looks for in one round of choosing, and when it stops.
struct SampleRequest {
    db: u8,
    wants_deadlines: bool,
    found_max: usize,
    passed_max: usize,
}

impl ClockHand {
    /// Visits the eligible keys of whole buckets, none twice. Returns how many keys it has passed.
    fn sample<'d>(
        &mut self,
        keyspace: &'d Keyspace,
        request: SampleRequest,
        mut visit: impl FnMut(&'d Entry),
    ) -> u64 {
        let database = keyspace.database(request.db);
        let mut found = 0;
        let mut passed = 0;
        let mut tables_passed = 0;
        while found < request.found_max
            && passed < request.passed_max
            && tables_passed < TABLES_PER_DATABASE
        {
            let table = &database.tables[self.table_index];
            if self.bucket >= table.bucket_count()
                || eligible_in(
                    &database.evictable[self.table_index],
                    request.wants_deadlines,
                ) == 0
            {
                self.table_index = (self.table_index + 1) % TABLES_PER_DATABASE;
                self.bucket = 0;
                self.tables_since_find += 1;
                tables_passed += 1;
                continue;
            }
            let passed_before = passed;
            let mut has_deadlines = false;
            for entry in table.entries_of(self.bucket, request.wants_deadlines) {
                passed += 1;
                let has_deadline = entry.deadline().is_some();
                has_deadlines |= has_deadline;
                if (has_deadline || !request.wants_deadlines) && may_evict(keyspace, entry) {
                    found += 1;
                    self.tables_since_find = 0;
                    visit(entry);
                }
            }
            if request.wants_deadlines && !has_deadlines && passed > passed_before {
                self.stale_buckets.push((self.table_index, self.bucket));
            }
            self.bucket += 1;
        }
        passed as u64
    }
}

fn eligible_in(counts: &EvictableCounts, wants_deadlines: bool) -> usize {
    if wants_deadlines {
        counts.with_deadline
    } else {
        counts.keys
    }
}

fn may_evict(keyspace: &Keyspace, entry: &Entry) -> bool {
    !is_protected(entry) && !keyspace.slots.is_migrating(entry.key())
}

fn state_of(entry: &Entry) -> (u32, Option<u64>) {
    (entry.usage_stamp(), entry.deadline())
}

/// Returns how much the policy wants to keep the key. The lowest score is evicted first.
fn retention_score(entry: &Entry, usage: &UsageTracker, policy: Eviction) -> u64 {
    match policy {
        Eviction::AllKeysLfu => usage.frequency(entry).into(),
        Eviction::VolatileTtl => entry.deadline().unwrap_or(u64::MAX),
        _ => (!usage.idle_seconds(entry)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{CoordinationValue, SlotEdit};
    use crate::routing::SlotRange;
    use crate::store::coordination;
    use crate::store::entry::Encoding;

    const POLICIES: [Eviction; 2] = [Eviction::AllKeysLru, Eviction::VolatileTtl];

    fn put_lease(keyspace: &mut Keyspace, key: &[u8]) {
        let lease = coordination::entry(key, CoordinationValue::Lease { token: 1 }, Some(9));
        keyspace.edit(0, key, false, |cell| *cell = Some(lease));
    }

    fn put_strings(keyspace: &mut Keyspace, count: u32) {
        for key in (0..count).map(|number| format!("string:{number}").into_bytes()) {
            let string = Entry::new(&key, Encoding::String, b"", Some(9));
            keyspace.edit(0, &key, false, |cell| *cell = Some(string));
        }
    }

    /// Evicts until the policy allows no more, and returns the number of evicted keys.
    fn evict_all(
        keyspace: &mut Keyspace,
        sampler: &mut EvictionSampler,
        policy: Eviction,
    ) -> usize {
        let mut count = 0;
        let mut passed = sampler.passed_keys();
        while let Some(taken) = sampler.search(keyspace, policy, usize::MAX) {
            // The search can pass the limit, since it always finishes the bucket that it is in.
            assert!(sampler.passed_keys() - passed < PASSED_MAX as u64 + 1024);
            passed = sampler.passed_keys();
            for candidate in taken {
                assert!(candidate.key.starts_with(b"string:"));
                assert!(
                    keyspace
                        .edit(0, &candidate.key, false, Option::take)
                        .is_some()
                );
                count += 1;
            }
        }
        count
    }

    #[test]
    fn a_few_keys_among_many_leases_are_found_in_bounded_steps_and_then_nothing_is_searched() {
        let mut keyspace = Keyspace::default();
        for number in 0..60_000_u32 {
            put_lease(&mut keyspace, &number.to_le_bytes());
        }
        for policy in POLICIES {
            put_strings(&mut keyspace, 40);
            let mut sampler = EvictionSampler::default();
            assert_eq!(evict_all(&mut keyspace, &mut sampler, policy), 40);
            let passed = sampler.passed_keys();
            assert!(sampler.search(&mut keyspace, policy, 1).is_none());
            assert_eq!(sampler.passed_keys(), passed);
        }
    }

    #[test]
    fn a_key_that_becomes_a_lease_after_it_was_chosen_stays() {
        let mut keyspace = Keyspace::default();
        let mut sampler = EvictionSampler::default();
        put_strings(&mut keyspace, 300);
        sampler.search(&mut keyspace, POLICIES[0], 1).unwrap();
        assert!(!sampler.chosen.is_empty());
        for candidate in &sampler.chosen {
            put_lease(&mut keyspace, &candidate.key);
        }
        let taken = sampler.search(&mut keyspace, POLICIES[0], usize::MAX);
        assert!(taken.unwrap().is_empty());
    }

    #[test]
    fn the_search_ends_if_all_keys_belong_to_migrating_slots() {
        let mut keyspace = Keyspace::default();
        put_strings(&mut keyspace, 100);
        let (first, last) = (0, 16383);
        keyspace
            .slots
            .edit(SlotEdit::BeginImport(SlotRange { first, last }), b"");
        for policy in POLICIES {
            assert_eq!(
                evict_all(&mut keyspace, &mut EvictionSampler::default(), policy),
                0
            );
        }
    }
}
