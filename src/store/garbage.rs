//! Removed values that take long to drop are queued here, and a background thread frees them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A value larger than this is left to the freeing thread.
const FREED_IN_PLACE_BYTES_MAX: usize = 16 << 10;
/// With a backlog larger than this, the freeing thread counts as behind. While it is behind, data
/// and backlog together may grow by this much again.
const BACKLOG_BYTES_MAX: usize = 64 << 20;

/// Garbage is a removed value. It counts as backlog until it has been dropped.
pub struct Garbage {
    // Fields are dropped in order, so the value is freed before it stops counting.
    _value: Box<dyn Send>,
    _counted: Counted,
}

/// One value's share of the backlog, which is subtracted on drop.
struct Counted {
    bytes: usize,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.backlog_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// The garbage queue holds the removed values that wait to be freed.
///
/// Queueing a value takes no new memory, so a removal of any size may be queued. What must be
/// bounded is new data that takes the place of values that are not freed yet. Once there is too
/// much of that, removed values are freed in place, which slows whoever outruns the freeing thread.
#[derive(Default)]
pub struct GarbageQueue {
    unsent: Vec<Garbage>,
    /// The size of the unsent values, and of those that the freeing thread has not dropped yet.
    backlog_bytes: Arc<AtomicUsize>,
    /// The size of the data and the backlog together, when the freeing thread began to fall behind.
    baseline_bytes: usize,
}

impl GarbageQueue {
    /// Frees `value`, which holds `bytes`, or queues it. `data_bytes` measures the remaining data.
    #[inline]
    pub fn discard(
        &mut self,
        value: impl Send + 'static,
        bytes: usize,
        data_bytes: impl FnOnce() -> usize,
    ) {
        if bytes > FREED_IN_PLACE_BYTES_MAX && self.admit(bytes, data_bytes) {
            self.backlog_bytes.fetch_add(bytes, Relaxed);
            self.unsent.push(Garbage {
                _value: Box::new(value),
                _counted: Counted {
                    bytes,
                    backlog_bytes: self.backlog_bytes.clone(),
                },
            });
        }
    }

    /// Returns whether a value of `bytes` may be queued.
    fn admit(&mut self, bytes: usize, data_bytes: impl FnOnce() -> usize) -> bool {
        let backlog_bytes = self.backlog_bytes();
        if backlog_bytes + bytes <= BACKLOG_BYTES_MAX {
            return true;
        }
        let total_bytes = data_bytes() + backlog_bytes + bytes;
        if backlog_bytes <= BACKLOG_BYTES_MAX {
            self.baseline_bytes = total_bytes;
        }
        total_bytes <= self.baseline_bytes + BACKLOG_BYTES_MAX
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes.load(Relaxed)
    }

    /// Returns the queued values, for the caller to send to the freeing thread.
    #[inline]
    pub fn take(&mut self) -> Vec<Garbage> {
        std::mem::take(&mut self.unsent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn any_amount_of_existing_data_is_left_to_the_freeing_thread() {
        let mut queue = GarbageQueue::default();
        for left in (0..10).rev() {
            queue.discard((), 1000 * MIB, || left * 1000 * MIB);
        }
        assert_eq!(queue.backlog_bytes(), 10_000 * MIB);
        assert_eq!(queue.take().len(), 10);
        assert_eq!(queue.backlog_bytes(), 0);
    }

    #[test]
    fn values_that_are_made_and_removed_are_queued_only_up_to_the_limit() {
        let mut queue = GarbageQueue::default();
        let mut sent = Vec::new();
        for _ in 0..1000 {
            queue.discard((), MIB, || 500 * MIB);
            sent.extend(queue.take());
        }
        assert_eq!(queue.backlog_bytes(), 2 * BACKLOG_BYTES_MAX + MIB);
        drop(sent);
        queue.discard((), 500 * MIB, || 0);
        assert_eq!(queue.backlog_bytes(), 500 * MIB);
    }
}
