//! These tests cover how servers come under the management of coordinators.

use super::*;

const SERVES_NOTHING: &str = "PING => PONG\nGET key => MASTERDOWN\nSET key 2 => READONLY";

impl Process {
    #[track_caller]
    fn assert_refuses_replicaof(&self, other: &Self) {
        let port = other.proxy.address().port();
        self.expect(&format!(
            "REPLICAOF NO ONE => ERR coordinators manage this server
             REPLICAOF NO ONE FORCE => ERR coordinators manage this server
             REPLICAOF 127.0.0.1 {port} => ERR coordinators manage this server"
        ));
    }
}

#[test]
fn managed_members_serve_nothing_until_all_have_answered_and_never_take_replicaof() -> Result<()> {
    let mut group = Deployment::empty()?;
    group.add_members("main", 3, "")?;
    group.members[2].server.kill()?;
    group.start_coordinators(1, "")?;
    group.await_state(&["2/3,state=waiting", "only when all members answer"])?;
    group.members[0].expect(SERVES_NOTHING);
    group.members[0].assert_refuses_replicaof(&group.members[1]);

    group.heal()?;
    assert_eq!(group.await_health()?, 0);
    group.members[0].assert_refuses_replicaof(&group.members[1]);
    group.members[1].assert_refuses_replicaof(&group.members[2]);
    group.members[0].expect("SET key 1 => OK");
    Ok(())
}

#[test]
fn a_group_with_the_older_roles_is_adopted_with_its_data_and_then_starts_fenced() -> Result<()> {
    let mut group = Deployment::empty()?;
    group.add_member("--replication-role primary")?;
    let primary = group.members[0].proxy.address();
    for _ in 0..2 {
        group.add_member(&format!(
            "--replication-role replica --replication-primary {primary}"
        ))?;
    }
    // The primary is listed last, so it does not stay the primary just for being first.
    group.members.reverse();
    group.list_group("main", 0);
    group.members[2].expect("SET key 1 => OK\nWAIT 2 0 => 2");
    group.start_coordinators(1, "")?;
    assert_eq!(group.await_health()?, 2);
    group.members[2].expect("GET key => 1");
    group.members[2].assert_refuses_replicaof(&group.members[0]);

    group.coordinators[0].server.kill()?;
    group.members[2].server.restart()?;
    group.members[2].expect(SERVES_NOTHING);
    group.heal()?;
    group.members[group.await_health()?].expect("GET key => 1");
    Ok(())
}
