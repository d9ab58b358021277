//! Ruvio's own coordination commands offer leases, semaphores, rate limits, idempotency records and
//! cache fills.

mod fill;
mod fill_claims;
mod idempotency;
mod invalidation;
mod lease;
mod limit;
mod tokens;

pub use self::fill_claims::{FillClaims, MigratedFillClaims};
pub use self::tokens::FencingTokens;
use super::{Command, Invalidation, Keys, KeyspaceEvent, Rights};

pub static COMMANDS: &[Command] = &[
    Command::grow("lease", 3, Keys::FIRST, lease::lease)
        .fast()
        .about("Takes a lock for a time, and returns a fencing token."),
    Command::grow("semaphore", 4, Keys::FIRST, lease::semaphore)
        .fast()
        .about("Takes one of several places for a time, and returns a fencing token."),
    Command::write("renew", 4, Keys::FIRST, lease::renew)
        .fast()
        .about("Moves the deadline of a lease, or of a place in a semaphore."),
    Command::write("release", 3, Keys::FIRST, lease::release)
        .fast()
        .removal_event(KeyspaceEvent::module("release"))
        .about("Gives up a lease, or a place in a semaphore."),
    Command::grow("once", 3, Keys::FIRST, lease::once)
        .fast()
        .about("Tells only the first caller within a time to go ahead."),
    Command::grow("limit", -4, Keys::FIRST, limit::limit)
        .fast()
        .about("Counts a call against a rate limit, unless it is over."),
    Command::grow("idem", -5, Keys::FIRST, idempotency::idem)
        .fast()
        .about("Can BEGIN, COMPLETE or ABORT a request that must take effect only once."),
    Command::read("fillget", -3, Keys::FIRST, fill::fillget)
        .fast()
        .blocking()
        .needs(Rights::all(), Rights::all())
        .about("Returns a cached string, or tells one caller to fill it."),
    Command::grow("fillset", -5, Keys::FIRST, fill::fillset)
        .fast()
        .invalidates(Invalidation::None)
        .about("Stores a string, if the caller's claim to fill it still stands."),
];
