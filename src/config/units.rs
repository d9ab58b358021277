//! These constants are the binary units in which sizes are declared.

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const PIB: u64 = 1 << 50;
