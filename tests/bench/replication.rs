//! These tables measure replication lag, a full resync's cost, and writes that wait for a replica.

use std::io::{Error, Read, Result, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::contender::{Contender, Durability};
use crate::keyed_load::{Command, KeyedLoad};
use crate::lines::{call, pipeline, repeat};
use crate::report::{median, print_columns, print_figures};
use crate::rows::{RANDOM_KEYS, VALUE_BYTES};
use crate::support::client::Reply;
use crate::support::server::{Server, poll};
use crate::usage::anonymous_bytes;

pub const NAME: &str = "replication";
const CLIENTS: usize = 50;

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let contenders = Contender::all()?;
    let time = Duration::from_secs_f64(2.0 * scale.min(1.0));
    print_columns(&contenders);
    for (is_pipelined, how) in [(false, "after"), (true, "with")] {
        let mut samples = vec![Vec::new(); contenders.len()];
        for turn in 0..rounds * contenders.len() {
            let index = (turn + turn / contenders.len()) % contenders.len();
            samples[index].push(confirmed_rate(
                &contenders[index],
                index == 0,
                is_pipelined,
                time,
            )?);
        }
        let rates = Vec::from_iter(samples.into_iter().map(median));
        let name = format!("confirmed SET c50, `WAITAOF` {how} each");
        print_figures(&name, "writes/s", &rates);
    }

    println!("\n| One replica, `everysec` | Figure |\n|---|--:|");
    let ruvio = &contenders[0];
    let count = (3.0 * RANDOM_KEYS as f64 * scale).ceil() as usize;
    let keys = Vec::from_iter((0..count).map(|number| format!("key:{number:012}")));
    let primary = ruvio.start(Durability::Everysec)?;
    let value = "x".repeat(VALUE_BYTES);
    repeat(&mut primary.connect()?, 0..count, |index| {
        format!("SET {} {value}", keys[index])
    })?;
    let replica = ruvio.start(Durability::Everysec)?;
    // A replica that has data is sent a snapshot, which the primary must take first.
    call(&mut replica.connect()?, "SET old 1")?;
    let before = anonymous_bytes(&primary)?;
    let mut peak = 0.0_f64;
    follow(&replica, &primary, "YIELD", || {
        anonymous_bytes(&primary).map(|bytes| peak = peak.max(bytes))
    })?;
    let percent = 100.0 * (peak / before - 1.0);
    println!("| Growth of the primary's memory in a full resync of {count} keys | {percent:.1}% |");

    let mut load = KeyedLoad::new(&primary, Command::Set, &[&keys])?;
    let peak_rate = load.run_for(time)? / time.as_secs_f64();
    let stop = &AtomicBool::new(false);
    let lag_ms = std::thread::scope(|scope| {
        let writer = scope.spawn(move || load.run_at(peak_rate / 2.0, stop));
        let lag_ms = lag_p99_ms(&primary, &replica, 3 * time);
        stop.store(true, Relaxed);
        writer
            .join()
            .expect("the thread does not panic")
            .and(lag_ms)
    })?;
    println!(
        "| Peak of `SET c50 p16` | {:.2} million/s |",
        peak_rate / 1e6
    );
    println!(
        "| From a write's reply until the replica shows it, p99, at half of that | {lag_ms:.1} ms |"
    );
    Ok(())
}

/// Makes `replica` follow `primary`, and calls `meanwhile` repeatedly until the link is up.
fn follow(
    replica: &Server,
    primary: &Server,
    option: &str,
    mut meanwhile: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut client = replica.connect()?;
    call(
        &mut client,
        &format!("REPLICAOF 127.0.0.1 {} {option}", primary.address().port()),
    )?;
    poll("the link", || {
        meanwhile()?;
        let info = call(&mut client, "INFO replication")?;
        Ok(info
            .text()
            .is_some_and(|text| text.contains("master_link_status:up"))
            .then_some(()))
    })
}

/// Returns the rate of writes that a replica has confirmed. A peer's replica syncs each write, and
/// its clients send `WAITAOF` with each `SET` or after its reply.
fn confirmed_rate(
    contender: &Contender,
    is_ruvio: bool,
    is_pipelined: bool,
    time: Duration,
) -> Result<f64> {
    let mut primary = contender.start(Durability::Everysec)?;
    let mut replica = contender.start(Durability::Always)?;
    if !is_ruvio {
        call(
            &mut primary.connect()?,
            "CONFIG SET repl-diskless-sync-delay 0",
        )?;
    }
    follow(&replica, &primary, "", || Ok(()))?;
    let mut first = primary.connect()?;
    let value = "x".repeat(VALUE_BYTES);
    pipeline(&mut first, &["SET a 1".into(), "WAITAOF 0 1 0".into()])?;
    let (setting, wait, reply) = if is_ruvio {
        ("CLIENT DURABILITY REPLICAS 1", "", "+OK\r\n")
    } else {
        ("PING", "WAITAOF 0 1 0\r\n", "+OK\r\n*2\r\n:0\r\n:1\r\n")
    };
    let [wait, later_wait] = if is_pipelined { [wait, ""] } else { ["", wait] };
    let request = || {
        format!(
            "SET key:{:012} {value}\r\n{wait}",
            fastrand::usize(..RANDOM_KEYS)
        )
    };
    let connect = |_| {
        let stream = TcpStream::connect(primary.address())?;
        stream.set_nodelay(true)?;
        (&stream).write_all(format!("CLIENT REPLY SKIP\r\n{setting}\r\n").as_bytes())?;
        (&stream).write_all(request().as_bytes()).map(|()| stream)
    };
    let clients: Vec<_> = (0..CLIENTS).map(connect).collect::<Result<_>>()?;
    let mut polled = Vec::from_iter(
        clients
            .iter()
            .map(|client| PollFd::new(client, PollFlags::IN)),
    );
    let start = Instant::now();
    let mut received = vec![Vec::new(); CLIENTS];
    let mut count = 0;
    while start.elapsed() < time {
        rustix::event::poll(&mut polled, None)?;
        for index in (0..CLIENTS).filter(|index| !polled[*index].revents().is_empty()) {
            let mut client = &clients[index];
            let got = &mut received[index];
            let mut bytes = [0; 64];
            let len = client.read(&mut bytes)?;
            got.extend(&bytes[..len]);
            if len == 0 || got.contains(&b'-') {
                return Err(Error::other(got.escape_ascii().to_string()));
            }
            if got.len() == reply.len() {
                got.clear();
                client.write_all(request().as_bytes())?;
                count += 1;
            } else if got == b"+OK\r\n" {
                client.write_all(later_wait.as_bytes())?;
            }
        }
    }
    replica.terminate()?;
    primary.terminate()?;
    Ok(count as f64 / time.as_secs_f64())
}

fn lag_p99_ms(primary: &Server, replica: &Server, time: Duration) -> Result<f64> {
    let mut writer = primary.connect()?;
    let mut reader = replica.connect()?;
    let start = Instant::now();
    let mut lags = Vec::new();
    while start.elapsed() < time {
        std::thread::sleep(Duration::from_millis(1));
        let id = format!("1-{}", lags.len() + 1);
        call(&mut writer, &format!("XADD probe {id} f v"))?;
        let written = Instant::now();
        let read = format!("XREAD BLOCK 10000 STREAMS probe 1-{}", lags.len());
        if call(&mut reader, &read)? == Reply::Null {
            return Err(Error::other("the replica is ten seconds behind"));
        }
        lags.push(written.elapsed().as_secs_f64() * 1000.0);
    }
    lags.sort_by(f64::total_cmp);
    Ok(lags[lags.len() * 99 / 100])
}
