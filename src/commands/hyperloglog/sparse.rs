//! The sparse encoding stores runs of equal registers. Lengths and ranks are stored minus one.
//!
//! | Bits | Run |
//! |---|---|
//! | `00llllll` | Up to 64 unused registers |
//! | `01llllll llllllll` | Up to 16384 unused registers |
//! | `1rrrrrll` | Up to 4 registers, of a rank up to 32 |

use super::register::{REGISTERS, Register};
use crate::commands::{CommandError, Result};

const CORRUPT: CommandError = CommandError::fixed("INVALIDOBJ Corrupted HLL object detected");
const RANK_MAX: u8 = 32;

/// Returns the registers that are in use, in order. The runs must cover all registers exactly.
pub fn decode(body: &[u8]) -> Result<Vec<Register>> {
    let mut used = Vec::with_capacity(body.len().min(REGISTERS));
    let mut bytes = body.iter().copied();
    let mut next = 0;
    while let Some(byte) = bytes.next() {
        let start = next;
        next += 1 + match byte {
            0x00..0x40 => u16::from(byte),
            0x40..0x80 => u16::from_be_bytes([byte & 0x3f, bytes.next().ok_or(CORRUPT)?]),
            0x80.. => u16::from(byte & 3),
        };
        if usize::from(next) > REGISTERS {
            return Err(CORRUPT);
        }
        if byte >= 0x80 {
            let rank = (byte >> 2 & 31) + 1;
            used.extend((start..next).map(|index| Register { index, rank }));
        }
    }
    (usize::from(next) == REGISTERS)
        .then_some(used)
        .ok_or(CORRUPT)
}

/// Encodes the registers that are in use. Returns `None` if a rank is too high for this encoding.
pub fn encode(used: &[Register]) -> Option<Vec<u8>> {
    let mut body = Vec::with_capacity(3 * used.len() + 2);
    let mut next = 0;
    let runs = used.chunk_by(|a, b| a.index + 1 == b.index && a.rank == b.rank);
    for run in runs.flat_map(|run| run.chunks(4)) {
        let Register { index, rank } = run[0];
        if rank > RANK_MAX {
            return None;
        }
        push_unused(&mut body, index - next);
        body.push(0x80 | (rank - 1) << 2 | (run.len() as u8 - 1));
        next = index + run.len() as u16;
    }
    push_unused(&mut body, REGISTERS as u16 - next);
    Some(body)
}

fn push_unused(body: &mut Vec<u8>, len: u16) {
    match len {
        0 => {}
        1..=64 => body.push(len as u8 - 1),
        _ => body.extend((0x4000 | (len - 1)).to_be_bytes()),
    }
}

/// Raises a register to the rank of `candidate`, and returns whether the register was lower.
pub fn raise(used: &mut Vec<Register>, candidate: Register) -> bool {
    match used.binary_search_by_key(&candidate.index, |register| register.index) {
        Ok(at) if used[at].rank >= candidate.rank => return false,
        Ok(at) => used[at] = candidate,
        Err(at) => used.insert(at, candidate),
    }
    true
}
