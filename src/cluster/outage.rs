//! A shard of a managed group that cannot commit first holds its clients, then refuses them, and in
//! the end gives up on the replies that wait.

/// A shard that is out of touch for this long gives up on its waiting replies. A group of two has
/// dropped a dead replica well before that.
const UNREACHABLE_GIVE_UP_MS: u64 = 5000;
/// A shard that is in touch, but commits nothing for this long, refuses more writes. The largest
/// record can take seconds to replicate.
const STALLED_REFUSAL_MS: u64 = 10_000;
const STALLED_GIVE_UP_MS: u64 = 20_000;

/// How a shard treats what needs the rest of its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    #[default]
    Available,
    /// The trouble may pass in a moment, so new commands wait.
    Waiting,
    /// New commands are refused.
    Refusing,
    /// The connections whose replies wait are closed too.
    Abandoned,
}

/// An outage timer measures for how long a shard has been out of touch with its group, and for how
/// long it has committed nothing. Its times are those of the shard's `AwakeClock`.
#[derive(Default)]
pub struct OutageTimer {
    unreachable_since_ms: Option<u64>,
    stalled_since_ms: Option<u64>,
}

impl OutageTimer {
    pub fn observe(&mut self, awake_ms: u64, is_reachable: bool, is_progressing: bool) {
        let since =
            |earlier: Option<u64>, is_fine: bool| (!is_fine).then(|| earlier.unwrap_or(awake_ms));
        self.unreachable_since_ms = since(self.unreachable_since_ms, is_reachable);
        self.stalled_since_ms = since(self.stalled_since_ms, is_progressing || !is_reachable);
    }

    pub fn unreachable_ms(&self, awake_ms: u64) -> Option<u64> {
        self.unreachable_since_ms.map(|since| awake_ms - since)
    }

    /// `grace_ms` is how long new commands wait for an unreachable group.
    pub fn availability(&self, awake_ms: u64, grace_ms: u64) -> Availability {
        let stalled_ms = self.stalled_since_ms.map_or(0, |since| awake_ms - since);
        match (self.unreachable_ms(awake_ms), stalled_ms) {
            (Some(UNREACHABLE_GIVE_UP_MS..), _) | (_, STALLED_GIVE_UP_MS..) => {
                Availability::Abandoned
            }
            (Some(unreachable_ms), _) if unreachable_ms < grace_ms => Availability::Waiting,
            (Some(_), _) | (_, STALLED_REFUSAL_MS..) => Availability::Refusing,
            (None, _) => Availability::Available,
        }
    }
}

/// The awake clock counts only the time in which a shard was free to read its links. So a shard that
/// has run a long command does not blame its replicas for the silence.
#[derive(Default)]
pub struct AwakeClock {
    awake_ms: u64,
    last_elapsed_ms: u64,
}

impl AwakeClock {
    /// A longer gap between two iterations of the event loop counts as this long.
    const STEP_MS_MAX: u64 = 100;

    #[inline]
    pub fn advance(&mut self, elapsed_ms: u64) {
        let step_ms = elapsed_ms - std::mem::replace(&mut self.last_elapsed_ms, elapsed_ms);
        self.awake_ms += step_ms.min(Self::STEP_MS_MAX);
    }

    #[inline]
    pub fn ms(&self) -> u64 {
        self.awake_ms
    }
}

#[cfg(test)]
mod tests {
    use super::Availability::*;
    use super::*;

    #[test]
    fn each_limit_takes_effect_at_its_value() {
        let after = |is_reachable, ms: &[u64]| {
            let mut timer = OutageTimer::default();
            timer.observe(7, is_reachable, false);
            Vec::from_iter(ms.iter().map(|ms| timer.availability(7 + ms, 1000)))
        };
        assert_eq!(
            after(false, &[999, 1000, 4999, 5000]),
            [Waiting, Refusing, Refusing, Abandoned]
        );
        assert_eq!(
            after(true, &[9999, 10_000, 19_999, 20_000]),
            [Available, Refusing, Refusing, Abandoned]
        );
    }

    #[test]
    fn a_long_command_is_a_short_step_on_the_awake_clock() {
        let mut clock = AwakeClock::default();
        for elapsed_ms in [25, 50, 4050, 4075] {
            clock.advance(elapsed_ms);
        }
        assert_eq!(clock.ms(), 175);
    }
}
