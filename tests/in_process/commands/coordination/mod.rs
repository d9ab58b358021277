//! These tests cover the building blocks for coordination between clients.

mod eviction;
mod fill;
mod idempotency;
mod lease;
mod limit;
