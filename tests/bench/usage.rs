//! These functions read how much memory, CPU time and disk space a server's process uses.

use std::fs::File;
use std::io::{Error, Result};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::support::server::Server;

/// Returns the anonymous memory of a server and its children. A peer forks to take a checkpoint.
pub fn anonymous_bytes(server: &Server) -> Result<f64> {
    let of_process = |pid: &str| {
        let size = proc_field(&format!("/proc/{pid}/smaps_rollup"), "Pss_Anon")?;
        Some(size.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
    };
    let pid = server.pid().to_string();
    let own = of_process(&pid).ok_or(Error::other(format!("process {pid} has no Pss_Anon")))?;
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    // A child may have ended by now.
    Ok(own
        + children
            .split_whitespace()
            .filter_map(of_process)
            .sum::<f64>())
}

/// Returns the CPU time of all the server's threads, and of its children that have ended.
pub fn cpu_seconds(server: &Server) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.pid()))?;
    let (_, after_name) = stat.rsplit_once(") ").unwrap_or_default();
    let ticks = after_name
        .split(' ')
        .skip(11)
        .take(4)
        .map(str::parse::<f64>);
    let ticks = ticks.sum::<std::result::Result<f64, _>>();
    Ok(ticks.map_err(Error::other)? / rustix::param::clock_ticks_per_second() as f64)
}

/// These are the threads that serve requests. Checkpoint and sync threads are left out, because
/// they run at their own times.
pub struct ServingThreads(Vec<File>);

impl ServingThreads {
    pub fn of(server: &Server) -> Result<Self> {
        let mut files = Vec::new();
        for thread in std::fs::read_dir(format!("/proc/{}/task", server.pid()))? {
            let path = thread?.path();
            let serves = |name: String| name.starts_with("ruvio") || name.starts_with("shard");
            if std::fs::read_to_string(path.join("comm")).is_ok_and(serves) {
                files.push(File::open(path.join("schedstat"))?);
            }
        }
        Ok(Self(files))
    }

    /// Returns the threads' CPU time so far.
    pub fn nanos(&self) -> Result<f64> {
        let of_thread = |file: &File| {
            let mut figures = [0; 64];
            let len = file.read_at(&mut figures, 0)?;
            let figures = String::from_utf8_lossy(&figures[..len]);
            let first = figures.split(' ').next().unwrap_or_default();
            first.parse::<f64>().map_err(Error::other)
        };
        self.0.iter().map(of_thread).sum()
    }
}

/// Returns the size of the files in a directory. A server may remove some files meanwhile.
pub fn stored_bytes(dir: &Path) -> Result<u64> {
    let len = |entry: Result<std::fs::DirEntry>| match entry?.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(0),
        metadata => Ok(metadata?.len()),
    };
    dir.read_dir()?.map(len).sum()
}

/// Returns the value of the first `name: value` line in a file under `/proc`.
pub fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(own_name, _)| own_name.trim() == name)?;
    Some(value.trim().into())
}
