//! This table measures the delay and speed of `CHANGES SUBSCRIBE`, and a stalled consumer's cost.

use std::io::{Error, Read, Result, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::contender::RUVIO;
use crate::load::SETS;
use crate::report::median;
use crate::rows::RANDOM_KEYS;
use crate::support::client::{Client, Reply};
use crate::support::server::Server;
use crate::usage::anonymous_bytes;

pub const NAME: &str = "changes";
/// This many records make about 2 GB of log.
const RECORDS: f64 = 20e6;

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    println!("\n| `CHANGES SUBSCRIBE` | Figure |\n|---|--:|");
    for durability in ["everysec", "always"] {
        let p99 = delay_p99_ms(&start(durability)?, (5000.0 * scale).ceil() as usize)?;
        println!("| From a write's reply to its event, p99, `{durability}` | {p99:.1} ms |");
    }

    let server = start("everysec")?;
    let records = (RECORDS * scale) as usize;
    SETS.run(server.address(), RANDOM_KEYS, records)?;
    for payload in ["", "EFFECTS"] {
        let rates = (0..rounds).map(|_| catch_up_rate(&server, payload, records));
        let millions = median(rates.collect::<Result<_>>()?) / 1e6;
        let label = if payload.is_empty() {
            ""
        } else {
            ", with `EFFECTS`"
        };
        println!("| Catching up on {records} records{label} | {millions:.1} million events/s |");
    }
    let starts = (0..200).map(|_| first_event_ms(&server, fastrand::usize(..records)));
    let slowest = starts
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .fold(0.0, f64::max);
    println!(
        "| From subscribing to the first event, slowest of 200 random cursors | {slowest:.1} ms |"
    );

    let before = anonymous_bytes(&server)?;
    let stalled = (0..10).map(|_| subscribe(&server, "FROM 0:0:0 EFFECTS"));
    let stalled = stalled.collect::<Result<Vec<_>>>()?;
    std::thread::sleep(Duration::from_secs(2));
    let mib =
        (anonymous_bytes(&server)? - before).max(0.0) / stalled.len() as f64 / f64::from(1 << 20);
    println!("| Memory of a consumer that does not read, mean of 10 | {mib:.1} MiB |");
    drop(server);

    let mut ratios = Vec::new();
    for round in 0..5 * rounds {
        let mut rates = [0.0; 2];
        for has_consumer in [round % 2 == 0, round % 2 == 1] {
            let server = start("everysec")?;
            let _stalled = has_consumer
                .then(|| subscribe(&server, "EFFECTS"))
                .transpose()?;
            rates[usize::from(has_consumer)] =
                SETS.rate(server.address(), RANDOM_KEYS, 2.0 * scale)?;
        }
        ratios.push(rates[1] / rates[0]);
    }
    println!(
        "| Writers' speed beside it, against none | {:.2}× |",
        median(ratios)
    );
    Ok(())
}

fn start(durability: &str) -> Result<Server> {
    let flags =
        format!("--address 127.0.0.1:0 --durability {durability} --cdc-retain-bytes 1000gb");
    Server::start(RUVIO, flags.split(' '))
}

fn subscribe(server: &Server, options: &str) -> Result<Client> {
    let mut client = server.connect()?;
    let command = format!("CHANGES SUBSCRIBE {options}");
    match client.call(&Vec::from_iter(command.split_whitespace()))? {
        Reply::Bulk(_) => Ok(client),
        reply => Err(Error::other(format!("{command} gave {reply:?}"))),
    }
}

fn await_change(client: &mut Client) -> Result<Instant> {
    loop {
        match client.receive()? {
            Reply::Array(words) if words[0].text() == Some("change") => return Ok(Instant::now()),
            Reply::Array(words) if words[0].text() == Some("cursor") => {}
            reply => return Err(Error::other(format!("the feed gave {reply:?}"))),
        }
    }
}

/// Returns the p99 delay from a reply to its event, with one writer that pauses for up to 3 ms.
fn delay_p99_ms(server: &Server, writes: usize) -> Result<f64> {
    let mut feed = subscribe(server, "")?;
    let mut writer = server.connect()?;
    let listener =
        std::thread::spawn(move || (0..writes).map(|_| await_change(&mut feed)).collect());
    let mut replies = Vec::new();
    for _ in 0..writes {
        writer.call(&["SET", "key", "value"])?;
        replies.push(Instant::now());
        std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
    }
    let events: Result<Vec<_>> = listener.join().expect("the thread does not panic");
    let mut delays = Vec::from_iter(
        events?
            .into_iter()
            .zip(replies)
            .map(|(event, reply)| event - reply),
    );
    delays.sort();
    Ok(delays[delays.len() * 99 / 100].as_secs_f64() * 1000.0)
}

fn first_event_ms(server: &Server, after: usize) -> Result<f64> {
    let start = Instant::now();
    let event = await_change(&mut subscribe(server, &format!("FROM 0:{after}"))?)?;
    Ok((event - start).as_secs_f64() * 1000.0)
}

/// Returns events per second. It only counts them, since parsing them would measure the client.
fn catch_up_rate(server: &Server, payload: &str, records: usize) -> Result<f64> {
    let mut stream = TcpStream::connect(server.address())?;
    let start = Instant::now();
    let mut buffer = vec![0; 1 << 20];
    let mut events = 0;
    write!(stream, "CHANGES SUBSCRIBE FROM 0:0:0 {payload}\r\n")?;
    while events < records {
        let len = stream.read(&mut buffer)?;
        if len == 0 {
            return Err(Error::other("the feed has ended"));
        }
        // In these messages, only the word "change" contains a `g`.
        events += memchr::memchr_iter(b'g', &buffer[..len]).count();
    }
    Ok(records as f64 / start.elapsed().as_secs_f64())
}
