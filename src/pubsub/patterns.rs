//! The pattern index finds the subscribed patterns that match a channel, without trying them all.
//!
//! Patterns are indexed by their literal prefix and suffix. A channel is tried only against the
//! patterns whose prefix and suffix it has, so all other patterns cost a publisher almost nothing.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrayvec::ArrayVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::glob::Glob;

/// Only this much of a literal prefix or suffix is indexed, which bounds the lookups for one
/// channel.
const AFFIX_BYTES_MAX: usize = 128;

/// The hash and the lengths of a pattern's literal prefix and suffix. A hash collision only costs a
/// match that fails.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Affixes {
    hash: u64,
    lens: (u8, u8),
}

impl Affixes {
    pub fn of(glob: &Glob) -> Self {
        type Affix = ArrayVec<u8, AFFIX_BYTES_MAX>;
        let prefix = Affix::from_iter(glob.literal_prefix().take(AFFIX_BYTES_MAX));
        let mut suffix = Affix::from_iter(glob.literal_suffix().take(AFFIX_BYTES_MAX));
        suffix.reverse();
        Self::new(&prefix, &suffix)
    }

    fn new(prefix: &[u8], suffix: &[u8]) -> Self {
        Self {
            hash: xxh3_64_with_seed(suffix, xxh3_64(prefix)),
            lens: (prefix.len() as u8, suffix.len() as u8),
        }
    }
}

/// The patterns that have a subscriber, indexed by their affixes.
#[derive(Default)]
pub struct PatternIndex {
    globs: BTreeMap<(Affixes, Box<[u8]>), Glob>,
    /// How many patterns have each pair of lengths of their affixes.
    lens: BTreeMap<(u8, u8), usize>,
}

impl PatternIndex {
    pub fn insert(&mut self, pattern: &[u8], glob: Glob) {
        let affixes = Affixes::of(&glob);
        if self.globs.insert((affixes, pattern.into()), glob).is_none() {
            *self.lens.entry(affixes.lens).or_default() += 1;
        }
    }

    pub fn remove(&mut self, pattern: &[u8], affixes: Affixes) {
        if self.globs.remove(&(affixes, pattern.into())).is_some()
            && let Entry::Occupied(mut count) = self.lens.entry(affixes.lens)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// Returns the patterns that have to be tried against `channel`.
    pub fn candidates(&self, channel: &[u8]) -> impl Iterator<Item = (&[u8], &Glob)> {
        let wanted = self.lens.keys().filter_map(|&(prefix_len, suffix_len)| {
            let suffix_start = channel.len().checked_sub(suffix_len.into())?;
            let prefix = channel.get(..prefix_len.into())?;
            Some(Affixes::new(prefix, &channel[suffix_start..]))
        });
        let found = wanted.flat_map(|wanted| {
            let from_first = self.globs.range((wanted, Box::default())..);
            from_first.take_while(move |((affixes, _), _)| *affixes == wanted)
        });
        found.map(|((_, pattern), glob)| (&**pattern, glob))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    #[test]
    fn a_channel_is_tried_only_against_patterns_with_its_start_and_end() {
        let mut index = PatternIndex::default();
        for number in 0..5000 {
            for pattern in [format!("user:{number}:*"), format!("room:*:{number}")] {
                index.insert(pattern.as_bytes(), Glob::new(pattern.as_bytes()).unwrap());
            }
        }
        for (channel, count) in [("user:77:x", 1), ("room:x:77", 1), ("other", 0), ("", 0)] {
            assert_eq!(index.candidates(channel.as_bytes()).count(), count);
        }
    }

    proptest! {
        #[test]
        fn no_matching_pattern_is_missed(
            patterns in btree_set(vec(select(&b"aab**?\\"[..]), 0..5), 0..30),
            channel in vec(select(&b"aab*"[..]), 0..5),
            padding in select(&[0, 127, 200][..]),
        ) {
            let pad = |name: &[u8]| [&vec![b'x'; padding][..], name, &vec![b'y'; padding]].concat();
            let patterns = patterns.iter().map(|pattern| pad(pattern));
            let channel = pad(&channel);
            let mut index = PatternIndex::default();
            let mut expected = Vec::new();
            for (number, pattern) in patterns.enumerate() {
                let glob = Glob::new(&pattern).unwrap();
                index.insert(&pattern, glob.clone());
                if number % 3 == 0 {
                    index.remove(&pattern, Affixes::of(&glob));
                } else if glob.matches(&channel) {
                    expected.push(pattern);
                }
            }
            let found = index.candidates(&channel).filter(|(_, glob)| glob.matches(&channel));
            let mut found = Vec::from_iter(found.map(|(pattern, _)| pattern));
            found.sort();
            expected.sort();
            prop_assert_eq!(found, expected);
        }
    }
}
