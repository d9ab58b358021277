//! SIGTERM and SIGINT end the program at once, which is safe in every command. A command can ask to
//! have a flag set instead, and stop by itself.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

const CATCHABLE: &str = "these signals can be caught";

static ENDS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// Makes the signals end the program if it is PID 1, as in a container. The kernel drops a signal
/// for PID 1 unless there is a handler. Any other process keeps the default action, by which a
/// shell knows to stop its script too.
pub fn catch_as_pid_1() {
    if std::process::id() == 1 {
        for signal in [SIGTERM, SIGINT] {
            flag::register_conditional_shutdown(signal, 128 + signal, ENDS_AT_ONCE.clone())
                .expect(CATCHABLE);
        }
    }
}

/// From here on, the signals only set the flag.
pub fn set_flag_on_signal(should_stop: &Arc<AtomicBool>) {
    for signal in [SIGTERM, SIGINT] {
        flag::register(signal, should_stop.clone()).expect(CATCHABLE);
    }
    ENDS_AT_ONCE.store(false, SeqCst);
}
