//! Chooses keys to evict. Removing them is an op like any other.
//!
//! A hand goes round the buckets of each database. Of the keys that it passes, the sixteenth that
//! the policy values least become the next victims.

use std::collections::HashMap;

use super::database::PARTS;
use super::entry::Entry;
use super::keyspace::Keyspace;
use super::usage::Usage;
use crate::config::Eviction;

const SAMPLE_LEN: usize = 256;
const SAMPLED_PER_VICTIM: usize = 16;
/// Where few keys have deadlines, the hand settles for what it has after passing this many keys.
const PASSED_MAX: usize = 16 << 10;

#[derive(Default)]
pub struct Victims {
    /// The last one goes first.
    chosen: Vec<Victim>,
    chosen_under: Option<Eviction>,
    hands: HashMap<u8, Hand>,
    rounds: u64,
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
    /// The buckets that seemed to have deadlines, and had none. They are to be told so.
    barren: Vec<(usize, usize)>,
}

impl Victims {
    /// The next few keys to evict, as far as they are needed to free `bytes`. They are distinct,
    /// and there is at least one unless the policy allows none.
    pub fn take(&mut self, keyspace: &mut Keyspace, policy: Eviction, bytes: usize) -> Vec<Victim> {
        if self.chosen_under.replace(policy) != Some(policy) {
            self.chosen.clear();
        }
        let (mut taken, mut freed) = (Vec::new(), 0);
        while freed < bytes {
            if self.chosen.is_empty() && taken.is_empty() && policy != Eviction::Never {
                self.choose(keyspace, policy);
                for (db, hand) in &mut self.hands {
                    for (part, bucket) in hand.barren.drain(..) {
                        keyspace.database_mut(*db).tables[part].find_due(bucket, u64::MAX, |_| {});
                    }
                }
            }
            let Some(victim) = self.chosen.pop() else {
                break;
            };
            let entry = keyspace.database(victim.db).get(&victim.key);
            if let Some(entry) = entry
                && state_of(entry) == victim.state
                && !keyspace.slots.spares(entry.key())
            {
                freed += entry.memory_bytes();
                taken.push(victim);
            }
        }
        taken
    }

    fn choose(&mut self, keyspace: &Keyspace, policy: Eviction) {
        let wants_deadlines = matches!(policy, Eviction::VolatileLru | Eviction::VolatileTtl);
        let eligible = |db| match wants_deadlines {
            true => keyspace.tally(db).deadlines,
            false => keyspace.tally(db).keys,
        };
        let dbs = || keyspace.databases().map(|(db, _)| db);
        let total: usize = dbs().map(eligible).sum();
        // Ties are broken by chance. By place, the same cold keys would be spared in every round.
        self.rounds += 1;
        let (mut sample, mut rng) = (Vec::new(), fastrand::Rng::with_seed(self.rounds));
        for db in dbs().filter(|db| eligible(*db) > 0) {
            let share = (SAMPLE_LEN * eligible(db))
                .div_ceil(total)
                .min(eligible(db));
            let hand = self.hands.entry(db).or_default();
            hand.sample(keyspace, db, share, wants_deadlines, |entry| {
                sample.push((
                    (worth(entry, &keyspace.usage, policy), rng.u32(..)),
                    db,
                    entry,
                ));
            });
        }
        if sample.is_empty() {
            return;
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
    }
}

impl Hand {
    /// Visits whole buckets until it has seen `wanted` eligible keys. The database must have that
    /// many, so the hand passes no bucket twice.
    fn sample<'d>(
        &mut self,
        keyspace: &'d Keyspace,
        db: u8,
        wanted: usize,
        wants_deadlines: bool,
        mut visit: impl FnMut(&'d Entry),
    ) {
        let (mut found, mut passed) = (0, 0);
        while found < wanted && (found == 0 || passed < PASSED_MAX) {
            let table = &keyspace.database(db).tables[self.part];
            if self.bucket >= table.bucket_count() {
                (self.part, self.bucket) = ((self.part + 1) % PARTS, 0);
                continue;
            }
            let before = (found, passed);
            for entry in table.entries_of(self.bucket, wants_deadlines) {
                passed += 1;
                if (!wants_deadlines || entry.deadline().is_some())
                    && !keyspace.slots.spares(entry.key())
                {
                    found += 1;
                    visit(entry);
                }
            }
            if found == before.0 && passed > before.1 {
                self.barren.push((self.part, self.bucket));
            }
            self.bucket += 1;
        }
    }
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
