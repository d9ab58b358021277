//! These are the limits on the size of a record.

/// The most that the ops of one record may take.
pub const RECORD_BYTES_MAX: usize = 1 << 30;

/// The most that a record takes on top of its ops: three integers.
pub const RECORD_HEADER_BYTES_MAX: usize = 27;
