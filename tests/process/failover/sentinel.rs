//! These tests check that a coordinator looks like Redis Sentinel to a client. The field names,
//! payloads and flags that they expect are those of the Sentinel of Redis 8.8.

use std::collections::BTreeSet;
use std::io::Read;

use super::*;

const FIRST_FIELDS: &str = "name ip port runid flags link-pending-commands link-refcount \
    last-ping-sent last-ok-ping-reply last-ping-reply down-after-milliseconds";
const MEMBER_FIELDS: &str = "info-refresh role-reported role-reported-time";
const PRIMARY_FIELDS: &str =
    "config-epoch num-slaves num-other-sentinels quorum failover-timeout parallel-syncs";
const REPLICA_FIELDS: &str = "master-link-down-time master-link-status master-host master-port \
    slave-priority slave-repl-offset replica-announced";
const COORDINATOR_FIELDS: &str = "last-hello-message voted-leader voted-leader-epoch";

/// A description is the names and values of one node's fields, in the order of the reply.
struct Description(Vec<(String, String)>);

impl Description {
    fn new(reply: Reply) -> Self {
        let words = Vec::from_iter(items(reply).into_iter().map(show));
        let pair = |pair: &[String]| (pair[0].clone(), pair[1].clone());
        Self(words.chunks(2).map(pair).collect())
    }

    fn names(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(name, _)| &**name)).join(" ")
    }

    /// Returns the values of the fields with these names, joined by spaces as the names are.
    fn get(&self, names: &str) -> String {
        let value = |name| &*self.0.iter().find(|field| field.0 == name).unwrap().1;
        Vec::from_iter(names.split(' ').map(value)).join(" ")
    }
}

fn items(reply: Reply) -> Vec<Reply> {
    match reply {
        Reply::Array(items) => items,
        other => panic!("{other:?} is not an array"),
    }
}

/// Runs `SENTINEL <request>` until it describes two nodes, of which each has these values.
fn await_two(
    client: &mut Client,
    request: &str,
    names: &str,
    values: &str,
) -> Result<Vec<Description>> {
    poll(&format!("{request} to have {values}"), || {
        let nodes = items(ask(client, &format!("SENTINEL {request}"))?);
        let nodes = Vec::from_iter(nodes.into_iter().map(Description::new));
        let matches = nodes.len() == 2 && nodes.iter().all(|node| node.get(names) == values);
        Ok(matches.then_some(nodes))
    })
}

/// Reads pattern messages until each of these events has come, in any order.
fn await_events(subscriber: &mut Client, events: &[String]) -> Result<()> {
    let mut missing = BTreeSet::from_iter(events.iter().cloned());
    while !missing.is_empty() {
        let message = subscriber.receive();
        let message = message.inspect_err(|_| println!("still missing: {missing:?}"))?;
        let words = Vec::from_iter(items(message).into_iter().map(show));
        assert_eq!(words[..2], ["pmessage", "*"]);
        println!("{} {}", words[2], words[3]);
        missing.remove(&words[2..].join(" "));
    }
    Ok(())
}

fn host_and_port(process: &Process) -> String {
    let address = process.proxy.address();
    format!("{} {}", address.ip(), address.port())
}

fn run_id(member: &Process) -> Result<String> {
    crate::changes::info(&mut member.server.connect()?, "run_id")
}

#[test]
fn nodes_are_described_with_the_fields_of_sentinel_in_its_order() -> Result<()> {
    let mut group = Deployment::start("")?;
    let primary = &group.members[group.await_health()?];
    let address = host_and_port(primary);
    let mut client = group.coordinators[0].server.connect()?;

    let described = Description::new(ask(&mut client, "SENTINEL master main")?);
    assert_eq!(
        described.names(),
        format!("{FIRST_FIELDS} {MEMBER_FIELDS} {PRIMARY_FIELDS}")
    );
    assert_eq!(
        described.get("name ip port runid flags role-reported"),
        format!("main {address} {} master master", run_id(primary)?)
    );
    assert_eq!(
        described.get("down-after-milliseconds num-slaves num-other-sentinels quorum"),
        "2000 2 2 2"
    );

    let names = "flags master-link-status master-host master-port";
    let values = format!("slave ok {address}");
    for replica in await_two(&mut client, "replicas main", names, &values)? {
        assert_eq!(
            replica.names(),
            format!("{FIRST_FIELDS} {MEMBER_FIELDS} {REPLICA_FIELDS}")
        );
        let is_named = |it: &&Process| it.proxy.address().to_string() == replica.get("name");
        let member = group.members.iter().find(is_named).unwrap();
        assert_eq!(
            replica.get("ip port runid"),
            format!("{} {}", host_and_port(member), run_id(member)?)
        );
    }

    let others = await_two(&mut client, "sentinels main", "flags", "sentinel")?;
    for (other, process) in others.iter().zip(&group.coordinators[1..]) {
        assert_eq!(
            other.names(),
            format!("{FIRST_FIELDS} {COORDINATOR_FIELDS}")
        );
        let id = show(ask(&mut process.server.connect()?, "SENTINEL myid")?);
        assert_eq!(id.len(), 40);
        assert_eq!(
            other.get("name ip port runid"),
            format!("{id} {} {id}", host_and_port(process))
        );
    }

    let info = show(ask(&mut client, "INFO sentinel")?);
    let line = format!(
        "master0:name=main,status=ok,address={},slaves=2,sentinels=3\r\n",
        primary.proxy.address()
    );
    assert!(
        info.starts_with("# Sentinel\r\nsentinel_masters:1\r\n") && info.ends_with(&line),
        "{info}"
    );

    expect(
        &mut client,
        "SENTINEL ckquorum main => OK 3 usable Sentinels.",
    );
    for coordinator in &mut group.coordinators[1..] {
        coordinator.server.kill()?;
    }
    let flags = "s_down,sentinel,disconnected";
    await_two(&mut client, "sentinels main", "flags", flags)?;
    expect(
        &mut client,
        "SENTINEL ckquorum main => NOQUORUM 1 usable Sentinels.",
    );
    Ok(())
}

#[test]
fn subscribers_hear_of_a_failover_and_of_the_old_primarys_return() -> Result<()> {
    let mut group = Deployment::start("")?;
    let old = group.await_health()?;
    let mut client = group.coordinators[0].server.connect()?;
    await_two(&mut client, "replicas main", "master-link-status", "ok")?;
    let mut subscriber = group.coordinators[0].server.connect()?;
    expect(&mut subscriber, "PSUBSCRIBE * => [psubscribe * 1]");
    let mut selective = group.coordinators[1].server.connect()?;
    expect(
        &mut selective,
        "SUBSCRIBE +switch-master => [subscribe +switch-master 1]
         PSUBSCRIBE [-+]sw* => [psubscribe [-+]sw* 2]",
    );

    group.members[old].server.kill()?;
    let new = poll("another primary", || {
        Ok(group.primary(0)?.filter(|primary| *primary != old))
    })?;
    let [from, to] = [old, new].map(|member| host_and_port(&group.members[member]));
    let as_replica = |member: usize| {
        let member = &group.members[member];
        let address = member.proxy.address();
        format!("slave {address} {} @ main {to}", host_and_port(member))
    };
    let [old_primary, third] = [old, 3 - old - new].map(as_replica);
    await_events(
        &mut subscriber,
        &[
            format!("+try-failover master main {from}"),
            format!("+failover-end master main {from}"),
            format!("+switch-master main {from} {to}"),
            format!("+slave {third}"),
            format!("+slave {old_primary}"),
            format!("+sdown {old_primary}"),
            format!("+slave-reconf-done {third}"),
        ],
    )?;
    for start in ["message", "pmessage [-+]sw*"] {
        assert_eq!(
            show(selective.receive()?),
            format!("[{start} +switch-master main {from} {to}]")
        );
    }

    group.members[old].server.restart()?;
    let events = ["+reboot", "+convert-to-slave", "-sdown"];
    await_events(
        &mut subscriber,
        &events.map(|channel| format!("{channel} {old_primary}")),
    )?;

    // Without members the failover cannot end, so its flags can be read at leisure.
    group.members[3 - old - new].server.kill()?;
    group.members[old].server.kill()?;
    group.members[new].server.kill()?;
    await_events(
        &mut subscriber,
        &[
            format!("+sdown master main {to}"),
            format!("+odown master main {to} #quorum 2/2"),
        ],
    )?;
    let described = Description::new(ask(&mut client, "SENTINEL master main")?);
    assert_eq!(
        described.get("flags"),
        "s_down,o_down,master,disconnected,failover_in_progress"
    );
    expect(&mut client, "SENTINEL failover main => INPROG");
    assert!(show(ask(&mut client, "INFO sentinel")?).contains(",status=odown,"));
    Ok(())
}

#[test]
fn sentinel_failover_is_a_switchover_on_any_coordinator() -> Result<()> {
    let group = Deployment::start("")?;
    let old = group.await_health()?;
    let follower = (group.leader()? + 1) % 3;
    let server = &group.coordinators[follower].server;
    let mut subscriber = server.connect()?;
    expect(&mut subscriber, "PSUBSCRIBE * => [psubscribe * 1]");
    expect(&mut server.connect()?, "SENTINEL failover main => OK");
    let new = poll("another primary", || {
        Ok(group.primary(follower)?.filter(|primary| *primary != old))
    })?;
    let [from, to] = [old, new].map(|member| host_and_port(&group.members[member]));
    let address = group.members[old].proxy.address();
    await_events(
        &mut subscriber,
        &[
            format!("+switch-master main {from} {to}"),
            format!("+convert-to-slave slave {address} {from} @ main {to}"),
        ],
    )
}

#[test]
fn a_connection_takes_the_general_commands_of_sentinel_clients() -> Result<()> {
    let group = Deployment::start("")?;
    let server = &group.coordinators[0].server;
    let mut client = server.connect()?;
    let id = show(ask(&mut client, "CLIENT ID")?);
    assert_ne!(show(ask(&mut server.connect()?, "CLIENT ID")?), id);
    let too_many = Vec::from_iter((0..65).map(|number| number.to_string())).join(" ");
    let too_long = "?".repeat(257);
    expect(
        &mut client,
        &format!(
            "CLIENT GETNAME => nil
             HELLO 2 SETNAME app => [server redis version 7.4.0 proto 2 id {id} mode sentinel modules []]
             HELLO 2 SETNAME => ERR Syntax error
             CLIENT SETNAME 'a b' => ERR Client names cannot
             CLIENT GETNAME => app
             CLIENT SETINFO lib-name test => OK
             CLIENT KILL ID 1 => ERR unknown subcommand
             COMMAND INFO role get => [[role 1 [fast] 0 0 0 [] [] [] []] nil]
             ROLE now => ERR wrong number of arguments for 'role' command
             PING a b => ERR wrong number of arguments for 'ping' command
             SENTINEL master => ERR wrong number of arguments for 'sentinel|master' command
             SENTINEL other => ERR unknown subcommand 'other'. Try SENTINEL HELP.
             SENTINEL remove main => ERR a coordinator has no 'sentinel|remove'
             SENTINEL ckquorum other => ERR No such master with that name
             SENTINEL failover other => ERR No such master with that name
             PSUBSCRIBE {too_many} => ERR a connection to a coordinator can subscribe to at most 64
             PSUBSCRIBE a {too_long} => ERR a connection to a coordinator can subscribe to at most 64
             PUNSUBSCRIBE => [punsubscribe nil 0]
             SUBSCRIBE a => [subscribe a 1]
             PSUBSCRIBE b* => [psubscribe b* 2]
             PING c => [pong c]
             ROLE => ERR Can't execute 'role'
             UNSUBSCRIBE => [unsubscribe a 1]
             UNSUBSCRIBE => [unsubscribe nil 1]
             PUNSUBSCRIBE b* => [punsubscribe b* 0]
             PING => PONG
             SUBSCRIBE a => [subscribe a 1]
             RESET => RESET
             CLIENT GETNAME => nil"
        ),
    );

    // Every subcommand in the help runs. A switchover is left out, because it changes the group.
    let help = items(ask(&mut client, "SENTINEL help")?)
        .into_iter()
        .map(show);
    for usage in help
        .skip(1)
        .step_by(2)
        .filter(|it| !it.contains("FAILOVER"))
    {
        let request = format!("SENTINEL {}", usage.replace("<group>", "main"));
        let reply = show(ask(&mut client, &request)?);
        assert!(!reply.starts_with("ERR"), "{request}: {reply}");
    }

    let mut socket = Client::socket(server.address())?;
    socket.write_all(b"HELLO 3\r\nPSUBSCRIBE a\r\nPING\r\nSENTINEL masters\r\nQUIT\r\n")?;
    let mut text = String::new();
    socket.read_to_string(&mut text)?;
    let replies =
        ">3\r\n$10\r\npsubscribe\r\n$1\r\na\r\n:1\r\n+PONG\r\n*1\r\n%20\r\n$4\r\nname\r\n";
    assert!(
        text.starts_with("%6\r\n") && text.contains(replies),
        "{text}"
    );
    Ok(())
}
