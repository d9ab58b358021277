//! The buffer budget counts the memory of clients' buffers, for the whole server and for each
//! client.
//!
//! A buffer owns its [`Charge`], so it stays counted on whichever thread it is, until it is freed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Buffers are counted in whole multiples of this, so that small ones touch no shared counter.
pub const CHARGE_UNIT_BYTES: usize = 16 << 10;

/// Returns the memory that a client is charged for a watched key or a channel. Each is in two tables.
pub fn listed_bytes(name: &[u8]) -> usize {
    2 * name.len() + 128
}

/// The budget limits the buffer memory of all clients together.
pub struct BufferBudget {
    limit: AtomicUsize,
    usage: ChargedBytes,
}

/// An account counts the buffer memory that one client holds.
pub struct BufferAccount {
    budget: Arc<BufferBudget>,
    usage: ChargedBytes,
    has_progressed: AtomicBool,
}

/// The bytes that are charged to a budget or an account.
#[derive(Default)]
struct ChargedBytes {
    total: AtomicUsize,
    /// The part of the total that is of the kind [`BufferKind::Input`].
    input: AtomicUsize,
}

/// The kind says what a buffer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BufferKind {
    /// Requests, and what they have left behind: a transaction's queue, watches and subscriptions.
    Input,
    /// Replies and messages, which go away by themselves while the client reads.
    Output,
}

/// A charge is one buffer's share of an account. Dropping the charge releases the share.
pub struct Charge {
    account: Arc<BufferAccount>,
    kind: BufferKind,
    bytes: usize,
}

impl Default for BufferBudget {
    fn default() -> Self {
        Self {
            limit: usize::MAX.into(),
            usage: ChargedBytes::default(),
        }
    }
}

impl BufferBudget {
    pub fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
    }

    /// Returns the limit, or `usize::MAX` if there is none.
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn used_bytes(&self) -> usize {
        self.usage.total.load(Relaxed)
    }

    pub fn input_bytes(&self) -> usize {
        self.usage.input.load(Relaxed)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used_bytes() > self.limit()
    }
}

impl BufferAccount {
    pub fn open(budget: &Arc<BufferBudget>) -> Arc<Self> {
        Arc::new(Self {
            budget: budget.clone(),
            usage: ChargedBytes::default(),
            has_progressed: true.into(),
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.usage.total.load(Relaxed)
    }

    pub fn input_bytes(&self) -> usize {
        self.usage.input.load(Relaxed)
    }

    /// Returns whether the budget has room for this client to hold `bytes` in all.
    pub fn could_hold(&self, bytes: usize) -> bool {
        let others = self.budget.used_bytes().saturating_sub(self.used_bytes());
        others + bytes <= self.budget.limit()
    }

    /// Notes that the client is not stuck: it has been served, or has taken some of its replies.
    #[inline]
    pub fn note_progress(&self) {
        self.has_progressed.store(true, Relaxed);
    }

    /// Returns whether there has been progress since the last call.
    pub fn take_progress(&self) -> bool {
        self.has_progressed.swap(false, Relaxed)
    }
}

impl Charge {
    pub fn new(account: Arc<BufferAccount>, kind: BufferKind) -> Self {
        Self {
            account,
            kind,
            bytes: 0,
        }
    }

    #[inline]
    pub fn account(&self) -> &Arc<BufferAccount> {
        &self.account
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Charges for a buffer of `len` bytes, even if that exceeds the budget.
    #[inline]
    pub fn set(&mut self, len: usize) {
        if whole_units(len) != self.bytes {
            self.adjust(whole_units(len), usize::MAX);
        }
    }

    /// Raises the charge to at least `len` bytes if the budget has room. Returns whether it had.
    pub fn try_raise(&mut self, len: usize) -> bool {
        whole_units(len) <= self.bytes || self.adjust(whole_units(len), self.account.budget.limit())
    }

    #[cold]
    fn adjust(&mut self, bytes: usize, limit: usize) -> bool {
        // Adding with wrap-around subtracts as well.
        let change = bytes.wrapping_sub(self.bytes);
        let own = &self.account.usage;
        let shared = &self.account.budget.usage;
        let within_limit =
            |used: usize| Some(used.wrapping_add(change)).filter(|total| *total <= limit);
        if shared
            .total
            .try_update(Relaxed, Relaxed, within_limit)
            .is_err()
        {
            return false;
        }
        own.total.fetch_add(change, Relaxed);
        if self.kind == BufferKind::Input {
            own.input.fetch_add(change, Relaxed);
            shared.input.fetch_add(change, Relaxed);
        }
        self.bytes = bytes;
        true
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[inline]
fn whole_units(len: usize) -> usize {
    len - len % CHARGE_UNIT_BYTES
}
