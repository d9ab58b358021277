//! A bit offset addresses one bit of a string.

use crate::commands::{CommandError, Result};
use crate::resp::parse_i64;

/// Parses an offset that counts in units of `unit` bits, and returns it in bits.
pub fn parse_offset(word: &[u8], unit: u32) -> Result<usize> {
    let number = parse_i64(word).and_then(|number| u32::try_from(number).ok());
    let offset = number.and_then(|number| number.checked_mul(unit));
    let error = CommandError::fixed("ERR bit offset is not an integer or out of range");
    Ok(offset.ok_or(error)? as usize)
}

/// Returns the mask of the bit at `offset` within its byte.
pub fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

/// Returns the bit at `offset`. All bits past the end of the string are clear.
pub fn bit(bytes: &[u8], offset: usize) -> bool {
    bytes
        .get(offset / 8)
        .is_some_and(|byte| byte & mask(offset) != 0)
}
