//! The dense encoding stores six bits for each register, lowest first, so that three bytes hold a
//! quad of four registers.

use std::array;
use std::borrow::Cow;

use super::register::{REGISTERS, Ranks, Register};

pub const BYTES: usize = REGISTERS / 4 * 3;

#[inline]
fn split([low, middle, high]: [u8; 3]) -> [u8; 4] {
    let bits = u32::from_le_bytes([low, middle, high, 0]);
    [bits, bits >> 6, bits >> 12, bits >> 18].map(|rank| rank as u8 & 63)
}

#[inline]
fn join([a, b, c, d]: [u8; 4]) -> [u8; 3] {
    [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2]
}

pub fn quads(body: &[u8]) -> impl Iterator<Item = [u8; 4]> {
    body.as_chunks().0.iter().copied().map(split)
}

pub fn pack(ranks: &Ranks) -> Vec<u8> {
    let quads = ranks.as_chunks().0.iter().copied();
    Vec::from_iter(quads.map(join)).into_flattened()
}

/// Raises a register to the rank of `candidate`, and returns whether the register was lower. The
/// body is copied only if it changes.
pub fn raise(body: &mut Cow<[u8]>, candidate: Register) -> bool {
    let at = usize::from(candidate.index / 4);
    let place = usize::from(candidate.index % 4);
    let mut quad = split(body.as_chunks().0[at]);
    let is_lower = quad[place] < candidate.rank;
    if is_lower {
        quad[place] = candidate.rank;
        body.to_mut().as_chunks_mut().0[at] = join(quad);
    }
    is_lower
}

pub fn merge(body: &[u8], ranks: &mut Ranks) {
    for (ranks, quad) in ranks.as_chunks_mut::<4>().0.iter_mut().zip(quads(body)) {
        *ranks = array::from_fn(|place| ranks[place].max(quad[place]));
    }
}
