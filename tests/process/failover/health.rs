//! These tests cover which troubles of a running primary cause a failover.

use super::*;
use crate::support::threads::StoppedThreads;

impl Deployment {
    /// Waits until the coordinator has replaced member 0 for this reason, and its successor writes.
    fn await_replacement(&self, reason: &str) -> Result<()> {
        self.await_failovers(0, 1)?;
        let log = self.coordinators[0].server.log()?;
        assert!(log.contains(&format!("{reason}. Fencing")), "{log}");
        let new = self.primary(0)?.unwrap();
        assert_ne!(new, 0);
        self.members[new].await_reply("SET {a}after 1", "OK")
    }
}

#[test]
fn a_script_that_runs_longer_than_down_after_ms_causes_no_failover() -> Result<()> {
    let group = Deployment::start_small("")?;
    let mut client = group.members[0].server.connect()?;
    assert_eq!(show(client.call(&["EVAL", LONG_SCRIPT, "1", "{b}"])?), "1");
    assert_eq!((group.await_health()?, group.failovers(0)?), (0, 0));
    group.members[1].expect("GET {b} => 1");
    Ok(())
}

#[test]
fn a_switchover_waits_for_a_running_script() -> Result<()> {
    let group = Deployment::start_small(NO_TIMEOUTS)?;
    let mut client = group.members[0].server.connect_to(0)?;
    let script =
        std::thread::spawn(move || client.call(&["EVAL", LONG_SCRIPT, "1", "{b}"]).map(show));
    poll("the script to run", || {
        let report = group.members[0]
            .server
            .connect_to(1)?
            .call(&["RUVIO", "REPORT"])?;
        Ok(show(report).contains(r#""is_busy":true"#).then_some(()))
    })?;
    group.coordinators[0].expect("SENTINEL FAILOVER main => OK");
    assert_eq!(script.join().unwrap()?, "1");
    group.await_failovers(0, 1)?;
    group.members[group.await_health()?].expect("GET {b} => 1");
    Ok(())
}

#[test]
fn a_stuck_shard_other_than_the_first_causes_a_failover() -> Result<()> {
    let group = Deployment::start_small("")?;
    let stopped = StoppedThreads::stop(&group.members[0].server, "shard-1")?;
    expect(
        &mut group.members[0].server.connect_to(0)?,
        "SET {b} 1 => OK",
    );
    group.await_replacement("shard 1 is stuck")?;
    drop(stopped);
    group.await_health()?;
    group.members[0].expect("GET {b} => 1\nGET {a}after => 1");
    Ok(())
}

#[test]
fn a_hung_sync_causes_a_failover() -> Result<()> {
    let group = Deployment::start_small("")?;
    let stopped = StoppedThreads::stop(&group.members[0].server, "sync")?;
    // A shard may sync a small record itself, but it leaves this one to the stopped thread.
    let mut client = group.members[0].server.connect_to(0)?;
    client.send(&["SET", "{b}", &"x".repeat(20_000)])?;
    let write = std::thread::spawn(move || reply_or_closed(&mut client, "PING"));
    group.await_replacement("hangs")?;
    drop(stopped);
    assert_eq!(write.join().unwrap()?, CLOSED);
    group.await_health()?;
    group.members[0].expect("GET {a}after => 1");
    Ok(())
}

#[test]
fn a_primary_that_only_its_replicas_cannot_reach_is_replaced() -> Result<()> {
    let group = Deployment::start_small("")?;
    for replica in [1, 2] {
        group.cut_members(0, replica);
        group.cut_members(replica, 0);
    }
    group.await_replacement("cannot be reached by its replicas")
}
