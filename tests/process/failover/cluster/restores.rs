//! These tests take groups back to before a migration. A copy of a stopped member's directory,
//! without the files that only describe the machine, stands in for a restored backup.

use std::fs;

use super::*;
use crate::support::files::copy_dir;

const A: usize = 0;
const B: usize = 1;

impl Deployment {
    /// Returns a cluster that has migrated `{b}` from a to b, with the backups `old` and `new`.
    fn with_backups() -> Result<Self> {
        let mut cluster = Self::start_cluster(1, "")?;
        cluster.members[A].expect("SET {b} old => OK\nSET {c} stays => OK");
        cluster.members[B].expect("SET {a} stays => OK");
        cluster.back_up("old")?;
        cluster.move_slots(&format!("{RANGE} b 1"))?;
        cluster.members[B].await_reply("SET {b} new", "OK")?;
        cluster.back_up("new")?;
        Ok(cluster)
    }

    fn back_up(&mut self, name: &str) -> Result<()> {
        for member in &mut self.members {
            assert!(member.server.terminate()?.success());
            let backup = member.server.dir().join(name);
            copy_dir(&member.data_dir(), &backup)?;
            for file in ["CLUSTER", "ROLE"] {
                fs::remove_file(backup.join(file))?;
            }
            member.server.restart()?;
        }
        self.await_convergence()
    }

    /// Puts a backup in place of a stopped member's directory.
    fn put_back(&mut self, index: usize, name: &str) -> Result<()> {
        let member = &mut self.members[index];
        member.server.kill()?;
        fs::remove_dir_all(member.data_dir())?;
        copy_dir(&member.server.dir().join(name), &member.data_dir())
    }

    /// Restores one group, while the other and the coordinator run on.
    fn restore(&mut self, index: usize, name: &str) -> Result<()> {
        self.put_back(index, name)?;
        let group = ["a", "b"][index];
        self.await_group(group, "members_answering=0/1")?;
        assert_eq!(self.ask_leader(&format!("RESET {group}"))?, Reply::ok());
        self.members[index].server.restart()
    }

    /// Restores both groups, and starts a coordinator that knows nothing.
    fn restore_all(&mut self, names: [&str; 2]) -> Result<()> {
        let coordinator = &mut self.coordinators[0].server;
        coordinator.kill()?;
        fs::remove_dir_all(coordinator.dir().join("state"))?;
        for (index, name) in names.into_iter().enumerate() {
            self.put_back(index, name)?;
            self.members[index].server.restart()?;
        }
        self.coordinators[0].server.restart()
    }

    fn await_group(&self, group: &str, part: &str) -> Result<String> {
        poll(part, || {
            let line = self.info(0, &format!("group_{group}"))?;
            Ok(line.contains(part).then_some(line))
        })
        .inspect_err(|_| self.print_logs())
    }

    /// Returns the member's first reply to `GET {b}` that is not about waiting for its role or map.
    fn first_answer(&self, index: usize) -> Result<String> {
        poll("an answer", || {
            let reply = self.members[index].ask("GET {b}")?;
            let is_answer = ["nil", "old", "new"].contains(&&*reply)
                || reply.contains("migration")
                || reply.starts_with("MOVED");
            Ok(is_answer.then_some(reply))
        })
    }

    fn check_target_refuses(&self) -> Result<()> {
        let line = self.await_group("b", "before migration 1")?;
        assert!(line.contains("state=degraded"), "{line}");
        let reply = self.first_answer(B)?;
        let start = "CLUSTERDOWN The slots 3000-3999 have no keys because the data of the group b is \
                     from before migration 1 brought them. Restore a backup of b that was taken after 2";
        assert!(reply.starts_with(start), "{reply}");
        self.members[B].expect("SET {b} 1 => CLUSTERDOWN\nGET {a} => stays");
        self.members[A].expect("GET {b} => MOVED\nGET {c} => stays");
        assert_error(
            self.ask_leader("MOVE 5000 5000 b 1")?,
            "ERR slots 3000-3999",
        );
        Ok(())
    }

    fn check_source_gives_up_its_copy(&self) -> Result<()> {
        let reply = self.first_answer(A)?;
        assert!(reply.starts_with("MOVED"), "{reply}");
        self.members[A].await_reply("DBSIZE", "1")?;
        self.members[A].expect("GET {c} => stays");
        self.members[B].await_reply("GET {b}", "new")
    }
}

#[test]
fn a_target_from_before_a_migration_refuses_the_slots_until_it_has_the_right_backup() -> Result<()>
{
    let mut cluster = Deployment::with_backups()?;
    cluster.restore(B, "old")?;
    cluster.check_target_refuses()?;
    cluster.restore(B, "new")?;
    cluster.await_convergence()?;
    cluster.members[B].expect("GET {b} => new");

    cluster.restore_all(["new", "old"])?;
    cluster.check_target_refuses()
}

#[test]
fn slots_are_served_as_empty_only_once_their_loss_is_accepted() -> Result<()> {
    let mut cluster = Deployment::with_backups()?;
    assert_error(
        cluster.ask_leader("ACCEPTLOSS b")?,
        "ERR the group b has no",
    );
    // The old backup of a has a stale copy of slots that have left and come back.
    cluster.move_slots(&format!("{RANGE} a 0"))?;
    cluster.restore(A, "old")?;
    cluster.await_group("a", "before migration 2")?;
    cluster.members[A].expect("GET {b} => CLUSTERDOWN");
    assert_eq!(cluster.ask_leader("ACCEPTLOSS a")?, Reply::ok());
    cluster.await_convergence()?;
    cluster.members[A].expect("GET {b} => nil\nSET {b} again => OK\nGET {c} => stays");
    cluster.members[A].server.restart()?;
    cluster.await_convergence()?;
    cluster.move_slots(&format!("{RANGE} b 0"))?;
    cluster.members[B].await_reply("GET {b}", "again")?;
    // The acceptance does not cover a later restore.
    cluster.move_slots(&format!("{RANGE} a 0"))?;
    cluster.restore(A, "old")?;
    cluster.await_group("a", "before migration 4")?;
    cluster.members[A].expect("GET {b} => CLUSTERDOWN");
    Ok(())
}

#[test]
fn a_source_from_before_a_migration_never_serves_its_stale_copy() -> Result<()> {
    let mut cluster = Deployment::with_backups()?;
    cluster.restore(A, "old")?;
    cluster.check_source_gives_up_its_copy()?;

    // Without b, new coordinators make a primary for a, and no map.
    cluster.members[B].server.kill()?;
    cluster.coordinators[0].server.kill()?;
    fs::remove_dir_all(cluster.coordinators[0].server.dir().join("state"))?;
    cluster.put_back(A, "old")?;
    cluster.members[A].server.restart()?;
    cluster.coordinators[0].server.restart()?;
    cluster.await_group("a", "state=ok")?;
    cluster.members[A].expect("GET {b} => CLUSTERDOWN This server has only the map of its backup");
    cluster.members[B].server.restart()?;
    cluster.check_source_gives_up_its_copy()
}

#[test]
fn one_old_set_of_backups_is_whole_under_new_coordinators() -> Result<()> {
    let mut cluster = Deployment::with_backups()?;
    cluster.restore_all(["old", "old"])?;
    cluster.await_convergence()?;
    cluster.members[A].expect("GET {b} => old");
    Ok(())
}
