//! These tests cover what coordinators tell clients, and the commands that operators send them.

use super::*;

#[test]
fn a_primary_that_returns_empty_is_replaced_and_gets_the_data_back() -> Result<()> {
    let mut group = Deployment::start("")?;
    let old = group.await_health()?;
    let before = group.failovers(0)?;
    let mut subscriber = group.coordinators[0].server.connect()?;
    expect(
        &mut subscriber,
        "SUBSCRIBE +switch-master => [subscribe +switch-master 1]\nPING => [pong ]",
    );
    let server = &mut group.members[old].server;
    expect(&mut server.connect()?, "SET kept 1 => OK\nWAIT 2 0 => 2");
    server.kill()?;
    std::fs::remove_dir_all(server.dir().join("data"))?;
    server
        .args
        .extend(["--replication-role", "off"].map(String::from));
    server.restart()?;
    group.await_failovers(0, before + 1)?;
    let port = group.members[old].proxy.address().port();
    assert!(show(subscriber.receive()?).starts_with(&format!(
        "[message +switch-master main 127.0.0.1 {port} 127.0.0.1 "
    )));
    group.await_health()?;
    group.members[old].expect("GET kept => 1");
    Ok(())
}

#[test]
fn decisions_survive_restarts_and_changes_of_the_coordinators() -> Result<()> {
    let mut group = Deployment::start("")?;
    let old = group.await_health()?;
    group.members[old].server.restart()?;
    let reservation = group.reserve_coordinator(4)?;
    let command = format!("COORDINATOR ADD 4 {}", reservation.1.address());
    group.add_coordinator(reservation, "join = true")?;
    let administer = |group: &Deployment, command: &str, done: &str| {
        poll(command, || {
            let reply = show(ask(
                &mut group.coordinators[group.leader()?].server.connect()?,
                command,
            )?);
            Ok((reply == "OK" || reply.contains(done)).then_some(()))
        })
    };
    administer(&group, &command, "already")?;
    administer(&group, "COORDINATOR REMOVE 3", "no coordinator")?;
    group.coordinators.remove(2);
    let old = group.await_health()?;
    let before = group.failovers(0)?;
    for coordinator in &mut group.coordinators {
        coordinator.server.restart()?;
    }
    assert!(group.failovers(0)? >= before);
    // With a second coordinator gone, the added one is needed for a majority.
    group.coordinators[1].server.kill()?;
    group.members[old].server.kill()?;
    poll("another primary", || {
        Ok(group.primary(2)?.filter(|new| *new != old))
    })?;

    let gone = group.members[old].proxy.address();
    administer(
        &group,
        &format!("COORDINATOR FORGET main {gone}"),
        "not a member",
    )?;
    poll("two members", || {
        Ok(group.info(2, "group_main")?.contains("=2/2").then_some(()))
    })
}

#[test]
fn a_coordinator_answers_as_a_sentinel() -> Result<()> {
    let group = Deployment::start("")?;
    let mut client = group.coordinators[0].server.connect()?;
    expect(
        &mut client,
        "AUTH anyone anything => OK
         ROLE => [sentinel [main]]
         SENTINEL get-master-addr-by-name other => nil
         SENTINEL master other => ERR No such master
         GET a => ERR unknown command
         COORDINATOR FAILOVER main FORCE => ERR",
    );
    let replica = group.members[(group.await_health()? + 1) % 3]
        .proxy
        .address();
    let mut leader = group.coordinators[group.leader()?].server.connect()?;
    expect(
        &mut leader,
        &format!("COORDINATOR FORGET main {replica} => ERR"),
    );
    let masters = show(ask(&mut client, "SENTINEL masters")?);
    assert!(
        masters.starts_with("[[name main ip 127.0.0.1 port "),
        "{masters}"
    );
    assert!(masters.contains("num-slaves 2 num-other-sentinels 2 quorum 2"));
    for (verb, flags) in [("replicas", "flags slave"), ("sentinels", "flags sentinel")] {
        assert_eq!(
            show(ask(&mut client, &format!("SENTINEL {verb} main"))?)
                .matches(flags)
                .count(),
            2
        );
    }
    Ok(())
}

#[test]
fn a_coordinator_requires_its_secret_and_a_bad_file_is_named() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let ports = Ports::reserve(1)?;
    let path = dir.path().join("c.toml");
    let address = ports.first;
    let run = |more: &str| {
        let start = format!("\u{feff}id = 1\r\nlisten = '{address}'\r\ndata_dir = 'state'\r\n");
        std::fs::write(&path, start + more)?;
        Server::start(RUVIO, ["coordinator", "--config", path.to_str().unwrap()])
    };
    for (more, cause) in [
        ("", "peers must list this coordinator"),
        ("peers = ['1:a']", "is not <id>@<host>:<port>"),
        (
            "join = true\nsecrets = 'x'",
            "line 5: unknown field `secrets`",
        ),
        ("join = true\ndown_after_ms = 600", "half of down_after_ms"),
        (
            "join = true\n[[groups]]\nname = 'a'\nmembers = [{ address = 'h' }]",
            "line 7",
        ),
    ] {
        let failure = run(more).err().unwrap().to_string();
        assert!(failure.contains(cause), "{failure}");
    }
    let server = run(&format!("peers = ['1@{address}']\nsecret = 's'"))?;
    let mut client = server.connect()?;
    expect(
        &mut client,
        "PING => NOAUTH\nAUTH x => WRONGPASS\nAUTH user s => OK\nPING => PONG",
    );
    send(&mut client, "*x")?;
    assert_error(client.receive()?, "ERR Protocol error");
    Ok(())
}
