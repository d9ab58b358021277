//! What a server's process takes of the machine.

use std::io::{Error, Result};
use std::path::Path;

use crate::support::server::Server;

/// With its children's, since a peer forks to take a checkpoint.
pub fn anonymous_bytes(server: &Server) -> Result<f64> {
    let of_process = |pid: &str| {
        let size = proc_field(&format!("/proc/{pid}/smaps_rollup"), "Pss_Anon")?;
        Some(size.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
    };
    let pid = server.pid().to_string();
    let own = of_process(&pid).ok_or(Error::other(format!("process {pid} has no Pss_Anon")))?;
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    // A child may have ended by now.
    Ok(own + (children.split_whitespace().filter_map(of_process)).sum::<f64>())
}

/// Of all its threads, and of the children that have ended.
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

/// Of the files in it. A server may remove some meanwhile.
pub fn stored_bytes(dir: &Path) -> Result<u64> {
    let len = |entry: Result<std::fs::DirEntry>| match entry?.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(0),
        metadata => Ok(metadata?.len()),
    };
    dir.read_dir()?.map(len).sum()
}

/// The value of the first `name: value` line in a file under `/proc`.
pub fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(own_name, _)| own_name.trim() == name)?;
    Some(value.trim().into())
}
