//! These tests cover what a managed group still serves when some of its processes are gone.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::*;

#[test]
fn a_deposed_primary_serves_no_read_and_closes_its_connections() -> Result<()> {
    let mut group = Deployment::start_small("")?;
    let old = &group.members[0];
    let [mut reader, mut idle] = [old.server.connect()?, old.server.connect()?];
    expect(&mut reader, "SET key old => OK");
    let mut administrator = old.server.connect()?;
    expect(&mut idle, "GET key => old");
    group.cut(&old.name, "", None);
    group.cut("", &old.name, None);
    group.await_failovers(0, 1)?;
    group.members[group.primary(0)?.unwrap()].await_reply("SET key new", "OK")?;
    for reply in [
        reply_or_closed(&mut reader, "GET key")?,
        old.ask("GET key")?,
        reply_or_closed(&mut administrator, "ACL DELUSER nobody")?,
    ] {
        assert!(
            reply.starts_with("NOREPLICAS Primary lease expired"),
            "{reply}"
        );
    }
    assert_closed(&mut reader);

    group.heal()?;
    assert_ne!(group.await_health()?, 0);
    assert_eq!(reply_or_closed(&mut idle, "GET key")?, CLOSED);
    group.members[0].expect("GET key => new");
    Ok(())
}

#[test]
fn without_any_coordinator_a_group_serves_on_and_even_outlasts_a_replica() -> Result<()> {
    const LEASE: Duration = Duration::from_millis(1500);
    let settings = format!("primary_lease_ms = {}", LEASE.as_millis());
    let mut group = Deployment::start_small(&settings)?;
    group.coordinators[0].server.kill()?;
    group.members[2].server.kill()?;
    let mut client = group.members[0].server.connect()?;
    let start = Instant::now();
    for count in (1..).take_while(|_| start.elapsed() < 2 * LEASE) {
        let script = format!("INCR {{b}} => {count}\nGET {{b}} => {count}\nGET {{a}}probe => 1");
        expect(&mut client, &script);
        sleep(LEASE / 10);
    }
    group.members[1].await_reply("GET {b}", &show(ask(&mut client, "GET {b}")?))
}

#[test]
fn the_last_of_three_members_serves_reads_and_refuses_writes() -> Result<()> {
    let mut group = Deployment::start_small("")?;
    group.drop_replica(2)?;
    // The second key expires during the failover, which must not leave a record that cannot be committed.
    group.members[0].expect("SET {b}kept 1 => OK\nSET {b}brief 1 PX 300 => OK");
    group.members[0].server.kill()?;
    group.await_failovers(0, 1)?;
    assert_eq!(group.primary(0)?, Some(1));
    group.members[1].await_reply("GET {b}kept", "1")?;
    group.members[1].expect(
        "SET {b}kept 2 => NOREPLICAS
         GET {b}kept => 1
         GET {b}brief => nil
         KEYS {b}k* => [{b}kept]",
    );
    group.await_state(&["1/3,state=degraded", "too few replicas"])?;
    group.heal()?;
    group.await_health()?;
    group.members[2].expect("GET {b}kept => 1");
    Ok(())
}

#[test]
fn a_group_of_two_keeps_writing_when_either_member_dies() -> Result<()> {
    let mut group = Deployment::start_sized(2, 1, "")?;
    group.members[1].server.kill()?;
    group.members[0].expect("RPUSH list alone => 1");
    group.heal()?;
    assert_eq!(group.await_health()?, 0);
    group.members[0].expect("RPUSH list both => 2");
    group.members[0].server.kill()?;
    group.await_failovers(0, 1)?;
    group.members[1].await_reply("SET probe 1", "OK")?;
    group.members[1].expect("RPUSH list successor => 3");
    group.heal()?;
    assert_eq!(group.await_health()?, 1);
    group.members[0].expect("LRANGE list 0 -1 => [alone both successor]");
    Ok(())
}
