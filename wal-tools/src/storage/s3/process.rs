//! A lock names the process that holds it, so that the next run on that machine can tell that the
//! process has died.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// A process is identified in a way that survives the reuse of its id.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    pub pid: i32,
    /// The boot and the PID namespace within which `pid` has its meaning, if `/proc` shows them.
    pid_space: Option<String>,
    /// When the process started, in clock ticks since the boot.
    started: Option<String>,
}

impl Process {
    pub fn current() -> Self {
        let read = |path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
        let boot = read("/proc/sys/kernel/random/boot_id");
        let namespace = fs::read_link("/proc/self/ns/pid").ok();
        let pid = std::process::id() as i32;
        Self {
            host: read("/proc/sys/kernel/hostname").unwrap_or_else(|| "an unknown host".into()),
            pid,
            pid_space: (boot.zip(namespace))
                .map(|(boot, namespace)| format!("{boot} {}", namespace.display())),
            started: state_and_start(pid).map(|(_, started)| started),
        }
    }

    /// Returns true only if the process is certain to have ended.
    pub fn is_dead(&self) -> bool {
        if self.pid_space.is_none() || self.pid_space != Self::current().pid_space {
            return false;
        }
        match (state_and_start(self.pid), &self.started) {
            (Some((state, started)), Some(known)) => state == "Z" || started != *known,
            // `/proc` may hide the processes of other users.
            _ => Pid::from_raw(self.pid.max(0)).map(test_kill_process) == Some(Err(Errno::SRCH)),
        }
    }
}

/// Returns fields 3 and 22 of `/proc/PID/stat`.
fn state_and_start(pid: i32) -> Option<(String, String)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.into(), fields.nth(18)?.into()))
}
