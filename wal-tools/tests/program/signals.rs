//! Signals end the program, also where it is PID 1.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::server::Background;

#[test]
fn as_pid_1_it_ends_at_sigterm() -> Result<()> {
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--fork", "--kill-child"]);
        command
    };
    if !unshare()
        .arg("true")
        .status()
        .is_ok_and(|status| status.success())
    {
        eprintln!("skipped: this system gives no PID namespace");
        return Ok(());
    }
    // A source that never answers keeps the import waiting.
    let dir = tempfile::tempdir()?;
    let source = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("redis://{}", source.local_addr()?);
    let mut parent =
        Background::start(unshare().args([WAL_TOOLS, "import", &url]).arg(dir.path()))?;
    let _connection = source.accept()?;
    let children = format!("/proc/{0}/task/{0}/children", parent.0.id());
    let child = std::fs::read_to_string(children)?.trim().parse().unwrap();
    kill_process(Pid::from_raw(child).unwrap(), Signal::TERM)?;
    assert_eq!(parent.wait()?.code(), Some(143));
    Ok(())
}
