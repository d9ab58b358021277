//! In these tests a replica is promoted, and the old primary comes back.

use super::*;
use crate::changes::next_but_heartbeats;

#[test]
fn consumers_resume_on_the_promoted_replica_and_the_old_primary_rewinds() -> Result<()> {
    let old = Node::start("")?;
    let new = old.replica("")?;
    let other = old.replica("")?;
    old.write(0..300)?;
    [&new, &other]
        .iter()
        .try_for_each(|replica| replica.await_same_data(&old))?;
    let first = old.info("replication_epoch")?;
    let mut staying = new.server.connect()?;
    ask(&mut staying, "CHANGES SUBSCRIBE")?;
    new.expect("REPLICAOF NO ONE => OK\nSET kept 1 => OK");
    let second = new.info("replication_epoch")?;
    assert!(second > first);
    // The record before this change sets the new floor for fencing tokens.
    assert_eq!(
        next_but_heartbeats(&mut staying)?[1],
        format!("{second}:0:302")
    );

    let mut writer = old.server.connect()?;
    expect(
        &mut writer,
        "SET lost 1 => OK\nSET lost 2 => OK\nSET lost 3 => OK\nSAVE => OK",
    );
    other.await_same_data(&old)?;
    for (cursor, expected) in [(299, "change"), (303, "rewound")] {
        let mut consumer = new.server.connect()?;
        ask(
            &mut consumer,
            &format!("CHANGES SUBSCRIBE FROM {first}:0:{cursor}"),
        )?;
        let message = next_but_heartbeats(&mut consumer)?;
        assert_eq!(
            [&message[0], &message[1]],
            [expected, &format!("{second}:0:300")]
        );
        assert_eq!(next_but_heartbeats(&mut consumer)?[4], "kept");
    }

    let mut feed = old.server.connect()?;
    ask(&mut feed, "CHANGES SUBSCRIBE")?;
    for node in [&old, &other] {
        node.follow(&new, "");
        node.await_same_data(&new)?;
        assert!(
            node.server
                .log()?
                .contains("after 300 are not in the primary's history")
        );
    }
    assert!(!old.has_resynced()?);
    expect(&mut writer, "GET lost => nil\nGET kept => 1");
    assert!(next_but_heartbeats(&mut feed)?[0].contains("history has changed"));
    for mut node in [old, other] {
        node.server.restart()?;
        new.write(0..10)?;
        node.await_same_data(&new)?;
    }
    Ok(())
}

#[test]
fn a_primary_that_learns_of_a_newer_generation_takes_no_more_writes() -> Result<()> {
    let mut old = Node::start("")?;
    let new = old.replica("")?;
    old.write(0..5)?;
    new.await_same_data(&old)?;
    new.expect("REPLICAOF NO ONE => OK");
    let mut blocked = old.server.connect()?;
    send(&mut blocked, "PING\r\nBLPOP nothing 0")?;
    blocked.receive()?;
    old.await_info("blocked_clients", "1")?;
    new.follow(&old, "");
    old.await_info("replication_fenced", "1")?;
    assert_error(blocked.receive()?, "UNBLOCKED");
    old.expect("REPLICAOF NO ONE x => ERR syntax");
    poll("the role to be saved", || {
        Ok(old.server.dir().join("data/ROLE").exists().then_some(()))
    })?;
    old.server.restart()?;
    old.expect("SET a 1 => READONLY\nLLEN list:0 => 1\nREPLICAOF NO ONE => OK\nSET a 1 => OK");
    new.await_same_data(&old)
}

#[test]
fn tokens_that_never_reached_a_replica_are_not_given_again() -> Result<()> {
    let first = Node::start("")?;
    let second = first.replica("")?;
    let third = first.replica("")?;
    let token = |node: &Node, key| -> Result<u64> {
        Ok(
            show(ask(&mut node.server.connect()?, &format!("LEASE {key} 1"))?)
                .parse()
                .unwrap(),
        )
    };
    second.expect("REPLICAOF NO ONE => OK");
    assert!(token(&first, "a")? < token(&second, "b")?);
    third.follow(&second, "");
    third.await_same_data(&second)?;
    third.expect("REPLICAOF NO ONE => OK");
    assert!(token(&second, "c")? < token(&third, "d")?);
    Ok(())
}
