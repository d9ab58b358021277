//! Chooses keys to evict. Removing them is an op like any other.
//!
//! A hand goes round the buckets of each database. Of the keys that it passes, the sixteenth that
//! the policy values least become the next victims. It never takes a protected key, such as a lease,
//! and skips the tables that hold no other.

use std::collections::HashMap;

use super::coordination::is_protected;
use super::database::{Evictable, PARTS};
use super::entry::Entry;
use super::keyspace::Keyspace;
use super::usage::Usage;
use crate::config::Eviction;

const SAMPLE_LEN: usize = 256;
const SAMPLED_PER_VICTIM: usize = 16;
/// Where few keys may be evicted, the hands settle for what they have after passing this many keys.
const PASSED_MAX: usize = 16 << 10;

#[derive(Default)]
pub struct EvictionSampler {
    /// The last one goes first.
    chosen: Vec<Victim>,
    chosen_under: Option<Eviction>,
    hands: HashMap<u8, Hand>,
    rounds: u64,
    passed_keys: u64,
    fruitless_steps: u64,
}

pub struct Victim {
    pub db: u8,
    pub key: Box<[u8]>,
    /// The mark and the deadline that it was chosen for.
    state: (u32, Option<u64>),
}

#[derive(Default)]
struct Hand {
    part: usize,
    bucket: usize,
    /// How many tables it has left since it last found a key.
    tables_since_find: usize,
    /// The buckets that seemed to have deadlines, and had none. They are to be told so.
    barren: Vec<(usize, usize)>,
}

impl EvictionSampler {
    /// How many keys the search has looked at so far, which is the measure of its work.
    pub fn passed_keys(&self) -> u64 {
        self.passed_keys
    }

    /// How often the search has had to stop before it found a key.
    pub fn fruitless_steps(&self) -> u64 {
        self.fruitless_steps
    }

    /// The next few keys to evict, as far as they are needed to free `bytes`. They are distinct.
    /// The list is empty if a bounded search has found none yet, and absent if the policy allows none.
    pub fn search(
        &mut self,
        keyspace: &mut Keyspace,
        policy: Eviction,
        bytes: usize,
    ) -> Option<Vec<Victim>> {
        if policy == Eviction::Never {
            return None;
        }
        if self.chosen_under.replace(policy) != Some(policy) {
            self.chosen.clear();
        }
        if self.chosen.is_empty() {
            let may_find_some = self.choose(keyspace, policy);
            for (db, hand) in &mut self.hands {
                for (part, bucket) in hand.barren.drain(..) {
                    keyspace.database_mut(*db).tables[part].find_due(bucket, u64::MAX, |_| {});
                }
            }
            if !may_find_some {
                return None;
            }
        }
        let (mut taken, mut freed) = (Vec::new(), 0);
        while freed < bytes
            && let Some(victim) = self.chosen.pop()
        {
            let entry = keyspace.database(victim.db).get(&victim.key);
            if let Some(entry) = entry
                && state_of(entry) == victim.state
                && may_evict(keyspace, entry)
            {
                freed += entry.memory_bytes();
                taken.push(victim);
            }
        }
        self.fruitless_steps += u64::from(taken.is_empty());
        Some(taken)
    }

    /// Says whether it has chosen keys, or may do so when it is called again.
    fn choose(&mut self, keyspace: &Keyspace, policy: Eviction) -> bool {
        let wants_deadlines = matches!(policy, Eviction::VolatileLru | Eviction::VolatileTtl);
        let mut eligible = Vec::from_iter(keyspace.databases().map(|(db, database)| {
            let tables = database.evictable.iter();
            let count: usize = tables.map(|it| eligible_in(it, wants_deadlines)).sum();
            (db, count)
        }));
        eligible.retain(|(_, count)| *count > 0);
        let total: usize = eligible.iter().map(|(_, count)| count).sum();
        // Ties are broken by chance. By place, the same cold keys would be spared in every round.
        self.rounds += 1;
        let (mut sample, mut rng) = (Vec::new(), fastrand::Rng::with_seed(self.rounds));
        for &(db, count) in &eligible {
            let search = Search {
                db,
                wants_deadlines,
                found_max: (SAMPLE_LEN * count).div_ceil(total).min(count),
                passed_max: PASSED_MAX / eligible.len(),
            };
            let hand = self.hands.entry(db).or_default();
            self.passed_keys += hand.sample(keyspace, search, |entry| {
                sample.push((
                    (worth(entry, &keyspace.usage, policy), rng.u32(..)),
                    db,
                    entry,
                ));
            });
        }
        if sample.is_empty() {
            // The counts include the keys of slots that are being moved, so only a full round
            // shows that there are no others.
            let has_gone_round = |(db, _): &(u8, usize)| self.hands[db].tables_since_find > PARTS;
            let is_exhausted = keyspace.slots.spares_some() && eligible.iter().all(has_gone_round);
            if total > 0 && !is_exhausted {
                return true;
            }
            for hand in self.hands.values_mut() {
                hand.tables_since_find = 0;
            }
            return false;
        }
        let last = (sample.len() - 1) / SAMPLED_PER_VICTIM;
        sample.select_nth_unstable_by_key(last, |(worth, ..)| *worth);
        sample[..=last].sort_unstable_by_key(|(worth, ..)| *worth);
        let victims = sample[..=last].iter().rev().map(|&(_, db, entry)| Victim {
            db,
            key: entry.key().into(),
            state: state_of(entry),
        });
        self.chosen.extend(victims);
        true
    }
}

/// What a hand looks for in one round of choosing, and when it stops.
struct Search {
    db: u8,
    wants_deadlines: bool,
    found_max: usize,
    passed_max: usize,
}

impl Hand {
    /// Visits the eligible keys of whole buckets, none twice, and says how many keys it has passed.
    fn sample<'d>(
        &mut self,
        keyspace: &'d Keyspace,
        search: Search,
        mut visit: impl FnMut(&'d Entry),
    ) -> u64 {
        let database = keyspace.database(search.db);
        let (mut found, mut passed, mut tables_left) = (0, 0, 0);
        while found < search.found_max && passed < search.passed_max && tables_left < PARTS {
            let table = &database.tables[self.part];
            if self.bucket >= table.bucket_count()
                || eligible_in(&database.evictable[self.part], search.wants_deadlines) == 0
            {
                (self.part, self.bucket) = ((self.part + 1) % PARTS, 0);
                self.tables_since_find += 1;
                tables_left += 1;
                continue;
            }
            let (passed_before, mut has_deadlines) = (passed, false);
            for entry in table.entries_of(self.bucket, search.wants_deadlines) {
                passed += 1;
                let has_deadline = entry.deadline().is_some();
                has_deadlines |= has_deadline;
                if (has_deadline || !search.wants_deadlines) && may_evict(keyspace, entry) {
                    found += 1;
                    self.tables_since_find = 0;
                    visit(entry);
                }
            }
            if search.wants_deadlines && !has_deadlines && passed > passed_before {
                self.barren.push((self.part, self.bucket));
            }
            self.bucket += 1;
        }
        passed as u64
    }
}

fn eligible_in(table: &Evictable, wants_deadlines: bool) -> usize {
    if wants_deadlines {
        table.with_deadline
    } else {
        table.keys
    }
}

fn may_evict(keyspace: &Keyspace, entry: &Entry) -> bool {
    !is_protected(entry) && !keyspace.slots.spares(entry.key())
}

fn state_of(entry: &Entry) -> (u32, Option<u64>) {
    (entry.mark(), entry.deadline())
}

fn worth(entry: &Entry, usage: &Usage, policy: Eviction) -> u64 {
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
    use crate::store::entry::Form;

    const POLICIES: [Eviction; 2] = [Eviction::AllKeysLru, Eviction::VolatileTtl];

    fn put_lease(keyspace: &mut Keyspace, key: &[u8]) {
        let lease = coordination::entry(key, CoordinationValue::Lease { token: 1 }, Some(9));
        keyspace.edit(0, key, false, |slot| *slot = Some(lease));
    }

    fn put_strings(keyspace: &mut Keyspace, count: u32) {
        for key in (0..count).map(|number| format!("string:{number}").into_bytes()) {
            let string = Entry::new(&key, Form::String, b"", Some(9));
            keyspace.edit(0, &key, false, |slot| *slot = Some(string));
        }
    }

    /// Evicts until the policy allows no more, and gives the number of keys.
    fn evict_all(
        keyspace: &mut Keyspace,
        victims: &mut EvictionSampler,
        policy: Eviction,
    ) -> usize {
        let (mut count, mut passed) = (0, victims.passed_keys());
        while let Some(taken) = victims.search(keyspace, policy, usize::MAX) {
            // The last bucket is always finished.
            assert!(victims.passed_keys() - passed < PASSED_MAX as u64 + 1024);
            passed = victims.passed_keys();
            for victim in taken {
                assert!(victim.key.starts_with(b"string:"));
                assert!(keyspace.edit(0, &victim.key, false, Option::take).is_some());
                count += 1;
            }
        }
        count
    }

    #[test]
    fn a_few_keys_among_many_leases_are_found_in_bounded_steps_and_then_nothing_is_searched() {
        let mut keyspace = Keyspace::default();
        (0..60_000_u32).for_each(|number| put_lease(&mut keyspace, &number.to_le_bytes()));
        for policy in POLICIES {
            put_strings(&mut keyspace, 40);
            let mut victims = EvictionSampler::default();
            assert_eq!(evict_all(&mut keyspace, &mut victims, policy), 40);
            let passed = victims.passed_keys();
            assert!(victims.search(&mut keyspace, policy, 1).is_none());
            assert_eq!(victims.passed_keys(), passed);
        }
    }

    #[test]
    fn a_key_that_becomes_a_lease_after_it_was_chosen_stays() {
        let (mut keyspace, mut victims) = (Keyspace::default(), EvictionSampler::default());
        put_strings(&mut keyspace, 300);
        victims.search(&mut keyspace, POLICIES[0], 1).unwrap();
        assert!(!victims.chosen.is_empty());
        for victim in &victims.chosen {
            put_lease(&mut keyspace, &victim.key);
        }
        let taken = victims.search(&mut keyspace, POLICIES[0], usize::MAX);
        assert!(taken.unwrap().is_empty());
    }

    #[test]
    fn the_search_ends_if_all_keys_belong_to_slots_that_are_being_moved() {
        let mut keyspace = Keyspace::default();
        put_strings(&mut keyspace, 100);
        let (first, last) = (0, 16383);
        keyspace.edit_slots(SlotEdit::BeginImport(SlotRange { first, last }), b"");
        for policy in POLICIES {
            assert_eq!(
                evict_all(&mut keyspace, &mut EvictionSampler::default(), policy),
                0
            );
        }
    }
}
