//! Signals are handled from the first moment of the process.
//!
//! The kernel drops a signal for PID 1, as in a container, unless the process has a handler for it.
//! So the default action cannot be relied on to end a long recovery.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use tokio::signal::unix::{SignalKind, signal};

use crate::net::tls::Tls;

/// The signal handlers for start-up, during which SIGTERM and SIGINT end the program at once with
/// status 0. That is safe because no client has been served, and recovery can be cut off at any
/// point.
pub struct StartupSignals {
    is_starting: Arc<AtomicBool>,
    has_hung_up: Arc<AtomicBool>,
}

impl StartupSignals {
    pub fn catch() -> Self {
        const CATCHABLE: &str = "these signals can be caught";
        let is_starting = Arc::new(AtomicBool::new(true));
        let has_hung_up = Arc::default();
        for signal in [SIGTERM, SIGINT] {
            flag::register_conditional_shutdown(signal, 0, is_starting.clone()).expect(CATCHABLE);
        }
        flag::register(SIGHUP, Arc::clone(&has_hung_up)).expect(CATCHABLE);
        Self {
            is_starting,
            has_hung_up,
        }
    }

    /// Hands the signals over to the current runtime, where SIGHUP reloads `tls`. The returned
    /// future is ready once the program is told to stop.
    pub fn finish(self, tls: Tls) -> io::Result<impl Future<Output = ()>> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangups = signal(SignalKind::hangup())?;
        self.is_starting.store(false, SeqCst);
        if self.has_hung_up.load(SeqCst) {
            tls.reload();
        }
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                tls.reload();
            }
        });
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }
}
