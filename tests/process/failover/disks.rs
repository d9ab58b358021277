//! These tests put old, foreign and damaged files under the members of a managed group.

use std::fs;

use super::*;
use crate::scrub::damage;
use crate::support::files::copy_dir;

impl Process {
    /// Kills the member, and keeps a copy of its directory for `roll_back`.
    fn keep_copy(&mut self) -> Result<()> {
        self.server.kill()?;
        copy_dir(&self.data_dir(), &self.server.dir().join("copy"))
    }

    fn roll_back(&mut self) -> Result<()> {
        self.wipe()?;
        fs::rename(self.server.dir().join("copy"), self.data_dir())
    }

    fn wipe(&mut self) -> Result<()> {
        self.server.kill()?;
        fs::remove_dir_all(self.data_dir())
    }

    /// Waits until the member has replaced its damaged files.
    fn await_mending(&self) -> Result<()> {
        self.server.await_log("replacing the damaged files")?;
        poll("the damage to be gone", || {
            let info = self.ask("INFO persistence")?;
            Ok(info.contains("damaged_files:0\r").then_some(()))
        })
    }
}

#[test]
fn a_disk_that_was_rolled_back_does_not_count() -> Result<()> {
    let mut group = Deployment::start_small("")?;
    group.members[1].keep_copy()?;
    group.heal()?;
    group.await_health()?;
    group.members[0].expect("SET kept 1 => OK\nWAIT 2 0 => 2");
    // This records the members' lengths, and lets member 1 alone make a failover's quorum.
    group.drop_replica(2)?;
    group.members[0].server.kill()?;
    group.members[1].roll_back()?;
    group.members[1].server.restart()?;
    group.coordinators[0]
        .server
        .await_log("has gone back in time")?;
    group.await_blocked_failover("1/3")?;
    // A member closes its connections when its role changes.
    let reply = poll("a reply", || {
        Ok(ask(&mut group.members[1].server.connect()?, "GET kept").ok())
    })?;
    assert_error(reply, "MASTERDOWN");
    assert_eq!(group.failovers(0)?, 0);
    group.heal()?;
    assert_eq!(group.await_health()?, 0);
    group.members[1].expect("GET kept => 1");
    Ok(())
}

#[test]
fn two_members_that_swap_their_disks_still_make_a_quorum() -> Result<()> {
    let mut group = Deployment::start_small("")?;
    group.members[0].expect("SET kept 1 => OK");
    for member in &mut group.members {
        member.server.kill()?;
    }
    let [first, second] = [0, 1].map(|index| group.members[index].data_dir());
    let spare = first.with_file_name("spare");
    for (from, to) in [(&first, &spare), (&second, &first), (&spare, &second)] {
        fs::rename(from, to)?;
    }
    for member in &mut group.members[..2] {
        member.server.restart()?;
    }
    group.await_failovers(0, 1)?;
    let log = group.coordinators[0].server.log()?;
    assert_eq!(log.matches("is now at").count(), 2, "{log}");
    group.members[group.primary(0)?.unwrap()].await_reply("SET kept 2 GET", "1")
}

#[test]
fn damage_is_mended_on_a_replica_on_the_primary_and_at_start_up() -> Result<()> {
    let mut group = Deployment::start_small(NO_TIMEOUTS)?;
    group.members[0].expect("SET {b}kept 1 => OK\nWAIT 2 0 => 2");
    for (damaged, failovers) in [(1, 0), (0, 1)] {
        let member = &group.members[damaged];
        member.expect("SAVE => OK");
        let snapshot = damage(&member.server, "snap", 10)?;
        member.await_mending()?;
        assert_ne!(group.await_health()?, damaged);
        assert_eq!(group.failovers(0)?, failovers);
        assert!(!snapshot.exists());
        member.expect("GET {b}kept => 1");
    }

    let member = &mut group.members[0];
    member.server.kill()?;
    fs::write(member.data_dir().join("MANIFEST"), "damaged")?;
    member.server.restart()?;
    assert!(
        member
            .server
            .log()?
            .contains("gets the data from its group")
    );
    group.await_health()?;
    group.members[0].expect("GET {b}kept => 1");
    Ok(())
}

#[test]
fn a_member_without_peers_saves_its_memory_and_stays_the_primary() -> Result<()> {
    let mut group = Deployment::start_sized(1, 1, NO_TIMEOUTS)?;
    group.members[0].expect("SET {b}kept 1 => OK");
    damage(&group.members[0].server, "wal", 20)?;
    group.members[0]
        .server
        .await_log("saved the data in memory")?;
    group.await_state(&["state=ok"])?;
    group.members[0].expect("SET {b}later 2 => OK\nWAITAOF 1 0 0 => [1 0]");
    assert_eq!(group.failovers(0)?, 0);
    group.members[0].server.restart()?;
    group.members[0].await_reply("MGET {b}kept {b}later", "[1 2]")
}

#[test]
fn a_reset_keeps_a_healthy_groups_data_and_lets_a_lost_group_begin_from_a_copy() -> Result<()> {
    let mut group = Deployment::start_small("")?;
    group.members[0].expect("SET old 1 => OK\nWAIT 2 0 => 2");
    group.members[1].keep_copy()?;
    group.heal()?;
    group.members[0].expect("SET new 1 => OK");
    group.coordinators[0].expect("COORDINATOR RESET other => ERR\nCOORDINATOR RESET main => OK");
    group.members[group.await_health()?].expect("GET old => 1\nGET new => 1");

    group.members[0].wipe()?;
    group.members[1].roll_back()?;
    group.members[2].wipe()?;
    group.heal()?;
    group.await_blocked_failover("3/3")?;
    group.coordinators[0].expect("COORDINATOR RESET main => OK");
    assert_eq!(group.await_health()?, 1);
    group.members[0].expect("GET old => 1\nGET new => nil");
    Ok(())
}
