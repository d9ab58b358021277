//! These tests add and remove groups, and restart the coordinators without their directories.

use super::*;

const KEYS: usize = 300;

impl Deployment {
    /// Restarts the coordinators with empty directories, and waits until they have a map.
    fn start_coordinators_afresh(&mut self) -> Result<()> {
        for coordinator in &mut self.coordinators {
            coordinator.server.kill()?;
            std::fs::remove_dir_all(coordinator.server.dir().join("state"))?;
        }
        self.heal()?;
        self.await_convergence()
    }

    /// Pipelines one command for each key to every member, and returns the replies of the keys'
    /// owners. It repeats that until each key has exactly one owner.
    fn ask_owners(&self, command: impl Fn(usize) -> String) -> Result<Vec<String>> {
        poll("each key to have one owner", || {
            let mut replies = vec![Vec::new(); KEYS];
            for member in &self.members {
                let mut client = member.server.connect()?;
                for key in 0..KEYS {
                    send(&mut client, &command(key))?;
                }
                for of_key in &mut replies {
                    let reply = show(client.receive()?);
                    of_key.extend(Some(reply).filter(|reply| !reply.starts_with("MOVED")));
                }
            }
            let is_served = |of_key: &Vec<String>| matches!(&of_key[..], [reply] if !reply.starts_with("TRYAGAIN"));
            Ok(replies.iter().all(is_served).then(|| replies.concat()))
        })
    }

    fn write_keys(&self) -> Result<()> {
        assert_eq!(
            self.ask_owners(|key| format!("SET {key} {key}"))?,
            ["OK"; KEYS]
        );
        Ok(())
    }

    /// Checks every key's value, and returns the number of keys on each member.
    fn check_keys(&self) -> Result<Vec<usize>> {
        let values = Vec::from_iter((0..KEYS).map(|key| key.to_string()));
        assert_eq!(self.ask_owners(|key| format!("GET {key}"))?, values);
        // A few keys also show that the redirections lead to the owners.
        let mut client = ClusterClient::new(&self.members[0]);
        for value in &values[..20] {
            assert_eq!(show(client.ask(&format!("GET {value}"))?), *value);
        }
        let mut counts = vec![0; self.members.len()];
        for (member, count) in self.members.iter().zip(&mut counts) {
            for shard in 0..SHARDS {
                let size = show(ask(&mut member.server.connect_to(shard)?, "DBSIZE")?);
                *count += size.parse::<usize>().unwrap();
            }
        }
        assert_eq!(counts.iter().sum::<usize>(), KEYS);
        Ok(counts)
    }
}

#[test]
fn a_new_group_gets_its_share_and_an_emptied_one_leaves() -> Result<()> {
    let mut cluster = Deployment::start_cluster_with(3, 1, "")?;
    cluster.write_keys()?;
    assert_eq!(show(cluster.ask_leader("REBALANCE DRYRUN")?), "[]");

    let old_tables = std::mem::take(&mut cluster.group_tables);
    cluster.add_members("c", 1, "--cluster-group c")?;
    let mut newcomer = cluster.members[2].server.connect()?;
    expect(&mut newcomer, "GET {b} => CLUSTERDOWN\nCLUSTER SLOTS => []");
    let added = format!("{}shards = {SHARDS}\n", cluster.group_tables);
    let wrong = format!("{}shards = 5\n", cluster.group_tables);
    cluster.reconfigure(|text| text + &wrong)?;
    poll("the mistake to be noticed", || {
        let log = cluster.coordinators[cluster.leader()?].server.log()?;
        Ok(log
            .contains("c: its servers have another number")
            .then_some(()))
    })?;
    cluster.reconfigure(|text| text.replace(&wrong, &added))?;
    let plan = poll("the group to join", || {
        Ok(Some(show(cluster.ask_leader("REBALANCE DRYRUN")?))
            .filter(|plan| plan.starts_with("[[")))
    })?;
    cluster.await_convergence()?;
    assert_eq!(show(cluster.ask_leader("REBALANCE")?), plan);
    assert_eq!(cluster.await_idle()?["rebalance"], "done");
    assert!(
        cluster
            .check_keys()?
            .iter()
            .all(|count| (80..120).contains(count))
    );
    assert_eq!(show(cluster.ask_leader("REBALANCE")?), "[]");

    cluster.ask_leader("REBALANCE WITHOUT b")?;
    assert_eq!(cluster.await_idle()?["rebalance"], "done");
    assert_eq!(cluster.ask_leader("FORGET b")?, Reply::ok());
    poll("the group to be gone", || {
        Ok(show(ask(&mut newcomer, "CLUSTER INFO")?)
            .contains("known_nodes:4")
            .then_some(()))
    })?;
    let removed = cluster.members.remove(1);
    let entry_of_b = &old_tables[old_tables.rfind("[[groups]]").unwrap()..];
    cluster.reconfigure(|text| text.replace(entry_of_b, "").replace("0-8191", "0-16383"))?;
    assert!(
        cluster
            .check_keys()?
            .iter()
            .all(|count| (130..170).contains(count))
    );

    // This makes sure that a leader which has read the new file has made a decision.
    cluster.move_slots("0 0 c 0")?;
    cluster.members.push(removed);
    cluster.reconfigure(|text| text + &entry_of_b.replace("'8192-16383'", ""))?;
    poll("the group to be back", || {
        let info = show(ask(&mut newcomer, "CLUSTER INFO")?);
        Ok(info.contains("known_nodes:6").then_some(()))
    })?;
    Ok(())
}

#[test]
fn coordinators_that_start_afresh_take_the_map_from_the_servers() -> Result<()> {
    let mut cluster = Deployment::start_cluster_with(3, 1, "")?;
    cluster.write_keys()?;
    cluster.move_slots(&format!("{RANGE} b 1"))?;
    let counts = cluster.check_keys()?;
    cluster.start_coordinators_afresh()?;
    assert_eq!(
        (cluster.owners("{b}")?, cluster.check_keys()?),
        (vec![1], counts)
    );
    cluster.move_slots(&format!("{RANGE} a 0"))?;
    assert_eq!(cluster.status()?["id"], "2");
    cluster.check_keys().map(drop)
}

#[test]
fn coordinators_that_start_afresh_need_no_emptied_group() -> Result<()> {
    let mut cluster = Deployment::start_cluster(1, "")?;
    cluster.ask_leader("REBALANCE WITHOUT a")?;
    assert_eq!(cluster.await_idle()?["rebalance"], "done");

    cluster.members.remove(0);
    let entry_of_a =
        cluster.group_tables[..cluster.group_tables.rfind("[[groups]]").unwrap()].to_owned();
    cluster.edit_files(|text| text.replace(&entry_of_a, "").replace("8192-", "0-"))?;
    cluster.start_coordinators_afresh()
}

#[test]
fn a_failover_raises_the_version_and_replicas_refer_writers_to_the_new_primary() -> Result<()> {
    let mut cluster = Deployment::start_cluster(3, "down_after_ms = 800")?;
    let old = cluster.owners("{b}")?[0];
    let mut other = cluster.members[3].server.connect()?;
    let version = |client: &mut Client| {
        let info = show(ask(client, "CLUSTER INFO").unwrap());
        info.trim()
            .rsplit(':')
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = version(&mut other);
    cluster.members[old].server.kill()?;
    cluster.await_failovers(0, 1)?;
    cluster.heal()?;
    poll("all to name the primary", || {
        cluster.await_convergence()?;
        let new = cluster.owners("{b}")?.pop().unwrap_or(0);
        let first_shard_port = cluster.members[new].proxy.address().port() + 1;
        let moved = format!("MOVED 3300 127.0.0.1:{first_shard_port}");
        let mut refers = true;
        for (_, member) in cluster
            .members
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != new)
        {
            refers &= member.ask("SET {b} 1")? == moved;
        }
        let slots = show(ask(&mut other, "CLUSTER SLOTS")?);
        Ok((refers && slots.matches("127.0.0.1").count() == 12).then_some(()))
    })?;
    assert!(version(&mut other) > before);
    expect(
        &mut cluster.members[old].server.connect()?,
        "GET {b} => MOVED 3300\nREADONLY => OK\nGET {b} => nil\nFLUSHALL => READONLY",
    );
    Ok(())
}
