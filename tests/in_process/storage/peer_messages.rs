//! These tests check that no other server is told of a write that can still be taken back.

use std::task::{Poll, Waker};

use super::*;
use crate::pubsub::{LinkId, Peer};
use crate::tests::rig::JobKind;

/// Returns a shard with one link, and a message behind a write that is not synced yet.
fn with_held_message() -> (Rig, LinkId) {
    let mut rig = always();
    rig.settle();
    let link = rig.shard.server().router.add_link(Peer::Replica);
    let mut session = rig.connect();
    for command in ["SET a 1", "PUBLISH news held"] {
        send(&mut rig, &mut session, command).unwrap();
    }
    (rig, link)
}

fn sent(rig: &mut Rig, link: LinkId) -> Vec<String> {
    rig.shard.flush_relay(|_, _| {});
    let Poll::Ready(batch) = rig.shard.server().router.poll_batch(link, Waker::noop()) else {
        return Vec::new();
    };
    let messages = batch.unwrap().into_iter().map(|envelope| envelope.message);
    Vec::from_iter(messages.map(|message| message.payload.escape_ascii().to_string()))
}

#[test]
fn a_message_leaves_once_the_write_before_it_is_released() {
    let (mut rig, link) = with_held_message();
    rig.end_iteration();
    assert!(sent(&mut rig, link).is_empty());
    assert!(rig.run(JobKind::Sync));
    assert_eq!(sent(&mut rig, link), ["held"]);
}

#[test]
fn a_message_behind_a_lost_write_is_dropped() {
    let (mut rig, link) = with_held_message();
    rig.disk.state().faults.fail_sync_of = Some(".wal");
    rig.settle();
    assert_eq!(rig.ask("PUBLISH news later"), "0");
    assert_eq!(sent(&mut rig, link), ["later"]);
}

#[test]
fn unloading_drops_a_held_message() {
    let (mut rig, link) = with_held_message();
    assert!(rig.shard.unload().is_some());
    assert_eq!(rig.ask("PUBLISH news later"), "0");
    assert_eq!(sent(&mut rig, link), ["later"]);
}
