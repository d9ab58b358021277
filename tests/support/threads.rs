//! A test can stop one thread of a server that it has started, while the others go on. A signal would
//! stop them all, so this uses `ptrace`.
#![allow(
    unsafe_code,
    reason = "no safe wrapper of ptrace is among the dependencies"
)]

use std::fs;
use std::io::{Error, Result};
use std::ptr::null_mut;

use super::server::Server;

/// The threads go on when this is dropped. That must happen before their server is killed, and on
/// the thread that has stopped them.
pub struct StoppedThreads(Vec<libc::pid_t>);

fn check(returned: libc::c_long) -> Result<()> {
    match returned {
        -1 => Err(Error::last_os_error()),
        _ => Ok(()),
    }
}

impl StoppedThreads {
    /// Stops every thread of the server that has this name. There must be one.
    pub fn stop(server: &Server, name: &str) -> Result<Self> {
        let mut stopped = Self(Vec::new());
        for entry in fs::read_dir(format!("/proc/{}/task", server.pid()))? {
            let entry = entry?;
            // A thread that has ended meanwhile has no name.
            let comm = fs::read_to_string(entry.path().join("comm"));
            if !comm.is_ok_and(|comm| comm.trim_end() == name) {
                continue;
            }
            let id: libc::pid_t = entry.file_name().to_str().unwrap().parse().unwrap();
            for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
                // SAFETY: These requests access no memory of this process.
                check(unsafe { libc::ptrace(request, id, null_mut::<()>(), null_mut::<()>()) })?;
            }
            stopped.0.push(id);
            // SAFETY: `waitpid` accepts a null pointer for the status.
            check(unsafe { libc::waitpid(id, null_mut(), libc::__WALL) }.into())?;
        }
        assert!(!stopped.0.is_empty(), "no thread is named {name}");
        Ok(stopped)
    }
}

impl Drop for StoppedThreads {
    fn drop(&mut self) {
        for &id in &self.0 {
            // SAFETY: This request accesses no memory of this process. It fails only for a thread
            // that has ended.
            unsafe { libc::ptrace(libc::PTRACE_DETACH, id, null_mut::<()>(), null_mut::<()>()) };
        }
    }
}
