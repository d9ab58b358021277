//! SIGTERM and SIGINT. They end the program at once, which every command is safe against, unless a
//! command has asked to stop in its own time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

const CATCHABLE: &str = "these signals can be caught";

static ENDS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// The kernel drops a signal for PID 1, as in a container, unless it has a handler. Any other
/// process keeps the default action, by which a shell knows to stop its script too.
pub fn catch_as_pid_1() {
    if std::process::id() == 1 {
        for signal in [SIGTERM, SIGINT] {
            flag::register_conditional_shutdown(signal, 128 + signal, ENDS_AT_ONCE.clone())
                .expect(CATCHABLE);
        }
    }
}

/// From here on, the signals only set the flag.
pub fn stop_by_flag(is_told_to_stop: &Arc<AtomicBool>) {
    for signal in [SIGTERM, SIGINT] {
        flag::register(signal, is_told_to_stop.clone()).expect(CATCHABLE);
    }
    ENDS_AT_ONCE.store(false, SeqCst);
}
