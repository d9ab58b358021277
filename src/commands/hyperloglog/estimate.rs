//! The count comes from Otmar Ertl's improved raw estimator, which needs only how many registers
//! have each rank.
//!
//! The order of the arithmetic matters: a different order could round to a count that is not
//! Redis's.

use std::array;
use std::f64::consts::LOG2_E;

use super::register::{RANK_BITS, REGISTERS, Ranks, Register};

/// The number of registers with each rank. A forged dense body can hold any rank of six bits.
type Histogram = [u32; 64];

pub fn of_ranks(ranks: &Ranks) -> i64 {
    of_quads(ranks.as_chunks().0.iter().copied())
}

pub fn of_quads(quads: impl Iterator<Item = [u8; 4]>) -> i64 {
    // Neighbouring registers often have the same rank. With separate tallies, no increment has to
    // wait for the one before it.
    let mut tallies: [Histogram; 4] = [[0; 64]; 4];
    for quad in quads {
        for (tally, rank) in tallies.iter_mut().zip(quad) {
            tally[usize::from(rank & 63)] += 1;
        }
    }
    estimate(array::from_fn(|rank| {
        tallies.iter().map(|tally| tally[rank]).sum()
    }))
}

pub fn of_used(used: &[Register]) -> i64 {
    let mut histogram = [0; 64];
    histogram[0] = (REGISTERS - used.len()) as u32;
    for register in used {
        histogram[usize::from(register.rank)] += 1;
    }
    estimate(histogram)
}

fn estimate(histogram: Histogram) -> i64 {
    let all = REGISTERS as f64;
    let top = RANK_BITS as usize + 1;
    let counts = histogram.map(f64::from);
    let saturated = all * tau((all - counts[top]) / all);
    let between = counts[1..top].iter().rev();
    let sum = between.fold(saturated, |sum, count| (sum + count) * 0.5);
    let sum = sum + all * sigma(counts[0] / all);
    (LOG2_E / 2.0 * all * all / sum).round() as i64
}

/// Returns the correction for unused registers, given their share.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let mut power = share;
    let mut weight = 0.5;
    series(share, || {
        power *= power;
        weight *= 2.0;
        power * weight
    })
}

/// Returns the correction for saturated registers, given the share of registers that are not
/// saturated.
fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let mut root = share;
    let mut weight = 1.0;
    let sum = series(1.0 - share, || {
        root = root.sqrt();
        weight *= 0.5;
        -(1.0 - root) * (1.0 - root) * weight
    });
    sum / 3.0
}

/// Adds terms until one makes no difference.
fn series(mut sum: f64, mut term: impl FnMut() -> f64) -> f64 {
    loop {
        let before = sum;
        sum += term();
        if sum == before {
            return sum;
        }
    }
}
