//! Routing maps each key to its hash slot, and each slot to a shard.

use std::array::from_fn;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

type Crc = crc16::State<crc16::XMODEM>;

pub const SLOT_COUNT: u16 = 16384;
/// The most shards that a server can have. The cursor of `SCAN ... SLOT` has seven bits for a
/// shard's number.
pub const SHARDS_MAX: usize = 128;

/// Returns the slot that Redis Cluster gives `key`.
#[inline]
pub fn hash_slot(key: &[u8]) -> u16 {
    checksum(hash_tag(key).unwrap_or(key)) % SLOT_COUNT
}

/// Computes the CRC-16 eight bytes at a time. Computed byte by byte, each step waits for the
/// previous one, which adds a tenth to the time of a `GET`.
#[inline]
fn checksum(bytes: &[u8]) -> u16 {
    /// `TERMS[n][byte]` is what `byte` adds to the CRC when `n` bytes follow it. A CRC is linear,
    /// so the terms can be summed.
    static TERMS: LazyLock<[[u16; 256]; 8]> = LazyLock::new(|| {
        let term = |byte: usize, after| Crc::calculate(&(byte as u64).to_le_bytes()[..=after]);
        from_fn(|after| from_fn(|byte| term(byte, after)))
    });
    let (head, words) = bytes.as_rchunks();
    let terms = &*TERMS;
    words.iter().fold(Crc::calculate(head), |crc, word| {
        let word = u64::from_be_bytes(*word) ^ u64::from(crc) << 48;
        let terms = terms.iter().zip(word.to_le_bytes());
        terms.fold(0, |sum, (terms, byte)| sum ^ terms[usize::from(byte)])
    })
}

/// Returns the bytes between the first `{` and the first `}` after it, unless there are none.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let after_brace = &key[memchr::memchr(b'{', key)? + 1..];
    let tag = &after_brace[..memchr::memchr(b'}', after_brace)?];
    (!tag.is_empty()).then_some(tag)
}

/// Returns the owner of a slot that has never migrated.
pub fn shard_for_slot(slot: u16, shards: usize) -> usize {
    usize::from(slot) * shards / usize::from(SLOT_COUNT)
}

/// `SlotRange` is a range of hash slots, which includes both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotRange {
    pub first: u16,
    pub last: u16,
}

impl SlotRange {
    pub const ALL: Self = Self {
        first: 0,
        last: SLOT_COUNT - 1,
    };

    pub fn of(slot: u16) -> Self {
        Self {
            first: slot,
            last: slot,
        }
    }

    pub fn is_valid(self) -> bool {
        self.first <= self.last && self.last < SLOT_COUNT
    }

    #[inline]
    pub fn contains(self, slot: u16) -> bool {
        (self.first..=self.last).contains(&slot)
    }

    #[inline]
    pub fn has_key(self, key: &[u8]) -> bool {
        self.contains(hash_slot(key))
    }

    pub fn len(self) -> usize {
        usize::from(self.last - self.first) + 1
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let first = self.first.max(other.first);
        let last = self.last.min(other.last);
        (first <= last).then_some(Self { first, last })
    }

    /// Returns the parts of this range that lie before `other`, and after it.
    pub fn without(self, other: Self) -> [Option<Self>; 2] {
        let before = (self.first < other.first).then(|| Self {
            last: self.last.min(other.first - 1),
            ..self
        });
        let after = (self.last > other.last).then(|| Self {
            first: self.first.max(other.last + 1),
            ..self
        });
        [before, after]
    }
}

impl fmt::Display for SlotRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.first, self.last)
    }
}

impl FromStr for SlotRange {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let range = || {
            let (first, last) = text.split_once('-')?;
            Some(Self {
                first: number(first)?,
                last: number(last)?,
            })
        };
        range().filter(|range| range.is_valid()).ok_or(())
    }
}

/// A `SlotTable` says which shard owns each slot.
#[derive(Clone, PartialEq, Eq)]
pub struct SlotTable(Box<[u8; SLOT_COUNT as usize]>);

impl SlotTable {
    /// Returns the table as it is before any migration.
    pub fn new(shards: usize) -> Self {
        let owner = |slot| shard_for_slot(slot as u16, shards) as u8;
        Self(Box::new(from_fn(owner)))
    }

    #[inline]
    pub fn owner(&self, slot: u16) -> usize {
        self.0[usize::from(slot % SLOT_COUNT)].into()
    }

    pub fn assign(&mut self, slots: SlotRange, shard: usize) {
        self.0[slots.first.into()..=slots.last.into()].fill(shard as u8);
    }

    /// Returns the longest runs of slots that have one owner, in ascending order.
    pub fn runs(&self) -> impl Iterator<Item = (SlotRange, usize)> {
        let mut next = 0;
        self.0.chunk_by(|a, b| a == b).map(move |run| {
            let first = next;
            let last = first + run.len() as u16 - 1;
            next = last + 1;
            (SlotRange { first, last }, run[0].into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_redis_cluster() {
        let vectors = include_str!("../tests/golden/slots.json");
        let vectors: Vec<serde_json::Value> = serde_json::from_str(vectors).unwrap();
        assert!(vectors.len() > 20);
        for vector in vectors {
            let hex = vector["hex"].as_str().unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let key = Vec::from_iter((0..hex.len()).step_by(2).map(byte));
            assert_eq!(vector["slot"], hash_slot(&key), "{vector}");
        }
    }

    #[test]
    fn the_checksum_of_any_length_is_that_of_single_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..2000 {
            let bytes = Vec::from_iter((0..len % 70).map(|_| rng.u8(..)));
            assert_eq!(checksum(&bytes), Crc::calculate(&bytes));
        }
    }

    #[test]
    fn shards_start_with_equal_runs() {
        let runs = SlotTable::new(3);
        let runs = runs.runs().map(|(slots, shard)| format!("{slots}:{shard}"));
        assert_eq!(
            Vec::from_iter(runs),
            ["0-5461:0", "5462-10922:1", "10923-16383:2"]
        );
        assert_eq!(SlotTable::new(SHARDS_MAX).runs().count(), SHARDS_MAX);
    }

    #[test]
    fn a_range_is_two_plain_numbers_in_order() {
        for text in ["0-16383", "7-7"] {
            assert_eq!(text.parse::<SlotRange>().unwrap().to_string(), text);
        }
        for text in [
            "", "7", "-7", "7-", "8-7", "0-16384", "+1-2", "1-2-3", "a-b",
        ] {
            assert!(text.parse::<SlotRange>().is_err(), "{text}");
        }
    }
}
