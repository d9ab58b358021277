//! These tests start coordinators and members on copies of the golden directories.

use std::path::Path;

use super::*;
use crate::support::files::{copy_golden, replace_addresses};

/// Starts the only coordinator, on the directory `coordinator` in `root`.
fn start_coordinator(root: &Path, listen: SocketAddr, group_tables: &str) -> Result<Server> {
    let path = root.join("coordinator.toml");
    let text = format!(
        "id = 1\nlisten = '{listen}'\npeers = ['1@{listen}']\ndata_dir = '{}'\n\
         ping_interval_ms = 100\ndown_after_ms = 2000\n{group_tables}",
        root.join("coordinator").display()
    );
    std::fs::write(&path, text)?;
    Server::start(RUVIO, ["coordinator", "--config", path.to_str().unwrap()])
}

fn start_member(dir: &Path, address: SocketAddr, flags: &str) -> Result<Server> {
    start(&format!(
        "--durability always --address {address} --data-dir {} {flags}",
        dir.display()
    ))
}

fn await_reply(server: &Server, command: &str, part: &str) -> Result<()> {
    poll(command, || {
        let reply = reply_or_closed(&mut server.connect()?, command)?;
        Ok(reply.contains(part).then_some(()))
    })
}

/// The group has three members, and has had one switchover. Only two of their directories are kept.
#[test]
fn the_version_2_directories_of_a_group_open_whole() -> Result<()> {
    let dir = copy_golden("v2-group")?;
    let root = dir.path();
    let ports: Vec<_> = (0..4).map(|_| Ports::reserve(1)).collect::<Result<_>>()?;
    let [a, b, c, listen] = std::array::from_fn(|index| ports[index].first);
    let addresses = [
        ("127.0.0.1:24301", a),
        ("127.0.0.1:24302", b),
        ("127.0.0.1:24303", c),
        ("127.0.0.1:24304", listen),
    ];
    replace_addresses(&root.join("coordinator/COORDINATOR"), &addresses)?;
    // No flag says that these servers are managed, so their role files must.
    let members = [
        start_member(&root.join("a"), a, "")?,
        start_member(&root.join("b"), b, "")?,
    ];
    expect(&mut members[1].connect()?, "GET before => MASTERDOWN");
    let table = format!(
        "[[groups]]\nname = 'main'\n\
         members = [{{ address = '{a}' }}, {{ address = '{b}' }}, {{ address = '{c}' }}]"
    );
    // Without the third member, only the stored identities and in-sync set allow a failover.
    let coordinator = start_coordinator(root, listen, &table)?;
    await_reply(&coordinator, "INFO", "failovers_total:2")?;
    await_reply(&members[0], "SET now 3", "OK")?;
    await_reply(&members[1], "MGET before after now", "[1 2 3]")
}

/// The coordinator of this cluster has died before it could commit the migration of `{c}`.
#[test]
fn the_version_1_state_of_a_coordinator_and_its_members_leads_to_a_working_cluster() -> Result<()> {
    let dir = copy_golden("v1-cluster")?;
    let root = dir.path();
    let ports: Vec<_> = (0..3).map(|_| Ports::reserve(1)).collect::<Result<_>>()?;
    let [a, b, listen] = std::array::from_fn(|index| ports[index].first);
    let addresses = [
        ("127.0.0.1:24201", a),
        ("127.0.0.1:24202", b),
        ("127.0.0.1:24203", listen),
    ];
    for file in ["a/CLUSTER", "b/CLUSTER", "coordinator/COORDINATOR"] {
        replace_addresses(&root.join(file), &addresses)?;
    }
    let mut members = Vec::new();
    let mut tables = String::new();
    for (name, address, slots) in [("a", a, "0-8191"), ("b", b, "8192-16383")] {
        let flags = format!("--replication-role primary --cluster-group {name}");
        members.push(start_member(&root.join(name), address, &flags)?);
        tables += &format!(
            "[[groups]]\nname = '{name}'\nshards = 1\nslots = ['{slots}']\n\
             members = [{{ address = '{address}' }}]\n"
        );
    }
    assert_error(ask(&mut members[0].connect()?, "GET {a}")?, "");
    let coordinator = start_coordinator(root, listen, &tables)?;
    await_reply(&members[0], "SET {a} again GET", "came")?;
    await_reply(&members[1], "SET {b} again GET", "moved")?;
    // Whichever way the migration ends, exactly one group has its key.
    let owner = poll("the migration to end", || {
        let status = show(ask(&mut coordinator.connect()?, "COORDINATOR STATUS")?);
        let mut outcomes = ["[state cancelled", "[state done"].iter();
        Ok(outcomes.position(|outcome| status.starts_with(outcome)))
    })?;
    await_reply(&members[owner], "SET {c} again GET", "frozen")?;
    await_reply(&members[1 - owner], "GET {c}", "MOVED")
}
