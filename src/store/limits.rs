//! These limits on stored data hold whatever the settings are.

/// The greatest length of a key, a string or an element.
pub const STRING_BYTES_MAX: usize = 512 << 20;
