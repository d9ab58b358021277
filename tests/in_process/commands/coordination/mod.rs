mod eviction;
mod fill;
mod idempotency;
mod lease;
mod limit;
