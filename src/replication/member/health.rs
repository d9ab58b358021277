//! A member judges the health of its shards from what they have published. A shard that runs a long
//! command is healthy. One that has stopped publishing, and whose thread is blocked, is stuck.

use crate::cluster::ShardHealth;

/// A shard that is free publishes its health many times within this time.
const SILENCE_MS_MAX: u64 = 1000;
/// A sync that has run for this long counts as hung.
const SYNC_WAIT_MS_MAX: u64 = 2000;
/// A shard may work without a break for this long beyond the time limit of scripts.
const BUSY_MS_MAX: u64 = 60_000;

/// Returns whether the shard has published no health for `SILENCE_MS_MAX`.
pub fn is_overdue(health: &ShardHealth, now_ms: u64) -> bool {
    now_ms.saturating_sub(health.heartbeat_ms) >= SILENCE_MS_MAX
}

/// Returns why shard `index` cannot do its work, if it cannot. `is_running` tells whether its thread
/// is using a processor, or waits for one.
pub fn fault(
    index: usize,
    health: &ShardHealth,
    now_ms: u64,
    is_running: impl FnOnce() -> bool,
) -> Option<String> {
    let silent_ms = now_ms.saturating_sub(health.heartbeat_ms);
    if health.sync_wait_ms >= SYNC_WAIT_MS_MAX {
        Some(format!("a sync of shard {index} hangs"))
    } else if silent_ms >= BUSY_MS_MAX + health.script_time_limit_ms {
        Some(format!("shard {index} has been busy for too long"))
    } else if is_overdue(health, now_ms) && !is_running() {
        Some(format!("shard {index} is stuck"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_shard_is_healthy_within_its_limit_and_a_blocked_one_is_not() {
        for (silent_ms, sync_wait_ms, is_running, expected) in [
            (999, 1999, false, None),
            (1000, 0, false, Some("shard 1 is stuck")),
            (64_999, 0, true, None),
            (65_000, 0, true, Some("shard 1 has been busy for too long")),
            (0, 2000, true, Some("a sync of shard 1 hangs")),
        ] {
            let health = ShardHealth {
                heartbeat_ms: 50,
                sync_wait_ms,
                script_time_limit_ms: 5000,
                ..ShardHealth::default()
            };
            assert_eq!(
                fault(1, &health, 50 + silent_ms, || is_running).as_deref(),
                expected
            );
        }
    }
}
