//! These tests change the primary of a healthy group on purpose. No timeout is short enough to do it
//! for them.

use super::load::Load;
use super::*;
use crate::changes::info;

impl Deployment {
    /// Waits until the member has acknowledged some of the load's writes as the primary.
    fn await_writes_on(&self, member: usize) -> Result<()> {
        let member = &self.members[member];
        let prefix = format!("{}:", member.server.address().port());
        poll("writes on the new primary", || {
            let last = member.ask("LINDEX {b}list -1")?;
            Ok(last.starts_with(&prefix).then_some(()))
        })?;
        self.await_state(&["state=ok"])
    }

    /// Waits until the coordinators name another primary than `old`, and returns it.
    fn await_successor(&self, old: usize) -> Result<usize> {
        poll("another primary", || {
            Ok(self.primary(0)?.filter(|new| *new != old))
        })
        .inspect_err(|_| self.print_logs())
    }
}

#[test]
fn no_kind_of_switchover_loses_a_write() -> Result<()> {
    let mut group = Deployment::start(NO_TIMEOUTS)?;
    let address = |member: usize| group.members[member].proxy.address().to_string();
    let load = Load::start(&group.addresses());
    group.await_writes_on(0)?;

    // Each coordinator gets one command, so the leader and its followers all do.
    let reply = group.coordinators[0].ask("COORDINATOR FAILOVER main")?;
    let first = group.await_successor(0)?;
    assert_eq!(reply, address(first));
    group.await_writes_on(first)?;

    let second = 3 - first;
    let command = format!("COORDINATOR FAILOVER main TO {}", address(second));
    assert_eq!(group.coordinators[1].ask(&command)?, address(second));
    group.await_writes_on(second)?;

    group.coordinators[2].expect("SENTINEL FAILOVER main => OK");
    let third = group.await_successor(second)?;
    group.await_writes_on(third)?;

    assert!(group.members[third].server.terminate()?.success());
    group.await_successor(third)?;
    group.heal()?;
    let mut history = load.finish();
    let primary = &group.members[group.await_health()?];
    assert_eq!(history.check(|_| primary.server.connect())?, None);
    assert_eq!(group.failovers(0)?, 4);
    Ok(())
}

#[test]
fn a_switchover_that_cannot_work_is_refused_and_changes_nothing() -> Result<()> {
    let mut group = Deployment::start_small(NO_TIMEOUTS)?;
    let [primary, replica] = [0, 1].map(|index| group.members[index].proxy.address());
    let stranger = group.coordinators[0].proxy.address();
    group.members[1].server.kill()?;
    group.await_state(&["2/3"])?;
    group.coordinators[0].expect(&format!(
        "COORDINATOR FAILOVER other => ERR
         SENTINEL FAILOVER other => ERR No such master
         COORDINATOR FAILOVER main TO nowhere => ERR
         COORDINATOR FAILOVER main TO {primary} => ERR {primary} is the primary already
         COORDINATOR FAILOVER main TO {stranger} => ERR {stranger} is not a member
         COORDINATOR FAILOVER main TO {replica} => ERR {replica} is not a healthy replica
         COORDINATOR FAILOVER main FORCE => ERR the primary is not down"
    ));
    group.members[2].server.kill()?;
    group.await_state(&["1/3"])?;
    group.coordinators[0].expect("COORDINATOR FAILOVER main => ERR too few healthy replicas");
    assert_error(
        ask(
            &mut group.coordinators[0].server.connect()?,
            "SENTINEL FAILOVER main",
        )?,
        "",
    );
    group.heal()?;
    assert_eq!((group.await_health()?, group.failovers(0)?), (0, 0));
    Ok(())
}

#[test]
fn a_changed_lease_takes_effect_in_a_new_term_of_the_same_primary() -> Result<()> {
    let mut group = Deployment::start_small(&format!("{NO_TIMEOUTS}\nprimary_lease_ms = 5000"))?;
    let remaining_ms = |group: &Deployment| {
        let mut client = group.members[0].server.connect_to(0)?;
        info(&mut client, "primary_lease_remaining_ms").map(|ms| ms.parse::<u64>().unwrap())
    };
    assert!((1..=5000).contains(&remaining_ms(&group)?));
    group.reconfigure(|text| text.replace("lease_ms = 5000", "lease_ms = 60000"))?;
    group.await_failovers(0, 1)?;
    assert_eq!(group.await_health()?, 0);
    assert!((5001..=60_000).contains(&remaining_ms(&group)?));
    Ok(())
}
