//! Whether a command that should not depend on the size of a collection does.

use std::io::{Error, Result};
use std::time::Instant;

use crate::contender::RUVIO;
use crate::lines::{call, count, pipeline, repeat};
use crate::report::median;
use crate::support::client::{Client, Reply};
use crate::support::server::Server;

pub const NAME: &str = "cost";
const FAMILIES: &str = include_str!("cost.txt");
const SIZES: [f64; 2] = [1e5, 1e6];
/// Linear cost gives nearly 10. Cache misses alone can give 2.
const RATIO_MAX: f64 = 3.0;
const ATTEMPTS: usize = 3;
const BATCHES_PER_ROUND: usize = 3;
/// A batch grows until it takes this long, or has a call for every `ELEMENTS_PER_CALL` elements.
const BATCH_SECONDS: f64 = 0.004;
const ELEMENTS_PER_CALL: usize = 200;
/// A prime, so that its multiples visit every element before any of them again.
const STRIDE: usize = 2_654_435_761;

#[derive(Clone, Copy)]
enum Way {
    Alone,
    Transaction,
    Script,
}

const WAYS: [(Way, &str); 3] = [
    (Way::Alone, "Alone"),
    (Way::Transaction, "In `MULTI`"),
    (Way::Script, "In a script"),
];

#[derive(Default)]
struct Family {
    name: &'static str,
    /// Each with whether it runs for every element, or once.
    fill: Vec<(bool, &'static str)>,
    size: &'static str,
    commands: Vec<&'static str>,
}

/// Seconds per call, at each size.
#[derive(Clone, Copy)]
struct Cost([f64; 2]);

impl Cost {
    fn ratio(self) -> f64 {
        self.0[1] / self.0[0]
    }
}

pub fn print_table(rounds: usize, scale: f64) -> Result<()> {
    let sizes @ [small, large] = SIZES.map(|size| (size * scale).round() as usize);
    let ways = WAYS.map(|(_, name)| name).join(" | ");
    println!("\n| Worst time at {large} elements, against {small} | Commands | {ways} |");
    println!("|---|--:|---|---|---|");
    let mut suspects = Vec::new();
    for family in families() {
        let costs = measure_family(&family, sizes, rounds)
            .map_err(|error| Error::other(format!("{NAME}, {}: {error}", family.name)))?;
        let worst = (0..WAYS.len()).map(|way| {
            let ratios = costs.iter().map(|costs| costs[way].ratio());
            let worst = (ratios.zip(&family.commands)).max_by(|a, b| a.0.total_cmp(&b.0));
            let (ratio, command) = worst.expect("a family has commands");
            format!("{ratio:.1}× `{command}`")
        });
        let worst = Vec::from_iter(worst).join(" | ");
        println!("| {} | {} | {worst} |", family.name, costs.len());
        for (command, costs) in family.commands.iter().zip(costs) {
            if costs.iter().any(|cost| cost.ratio() > RATIO_MAX) {
                let figures = costs.iter().zip(WAYS).map(|(cost, (_, way))| {
                    let (ratio, [from, to]) = (cost.ratio(), cost.0.map(|time| time * 1e6));
                    format!("{way} {ratio:.1}× ({from:.1} to {to:.1} µs).")
                });
                let figures = Vec::from_iter(figures).join(" ");
                suspects.push(format!("- {}, `{command}`: {figures}", family.name));
            }
        }
    }
    match suspects.is_empty() {
        true => println!("\nNo command is above {RATIO_MAX}×."),
        false => println!("\nAbove {RATIO_MAX}×:\n\n{}", suspects.join("\n")),
    }
    Ok(())
}

fn families() -> Vec<Family> {
    let mut families = Vec::<Family>::new();
    let is_data = |line: &&str| !line.is_empty() && !line.starts_with('#');
    for line in FAMILIES.lines().filter(is_data) {
        if let Some(name) = line.strip_prefix("= ") {
            families.push(Family {
                name,
                ..Family::default()
            });
            continue;
        }
        let (family, earlier) = families.split_last_mut().expect("a heading comes first");
        match line.split_once(": ") {
            Some(("once", command)) => family.fill.push((false, command)),
            Some(("each", command)) => family.fill.push((true, command)),
            Some(("size", command)) => family.size = command,
            Some(("also", name)) => {
                let other = earlier.iter().find(|other| other.name == name);
                (family.commands).extend(&other.expect("it names an earlier heading").commands);
            }
            _ => family.commands.push(line),
        }
    }
    families.retain(|family| !family.fill.is_empty());
    families
}

/// For each command, its cost in each way.
fn measure_family(family: &Family, sizes: [usize; 2], rounds: usize) -> Result<Vec<Vec<Cost>>> {
    let mut subjects = [
        Subject::start(family, sizes[0])?,
        Subject::start(family, sizes[1])?,
    ];
    let costs = family.commands.iter().map(|command| {
        let costs = (WAYS.iter())
            .map(|&(way, _)| measure_until_clear(&mut subjects, command, way, rounds))
            .collect::<Result<_>>()?;
        for subject in &mut subjects {
            let size = count(&mut subject.client, family.size)?;
            if !(subject.size / 2..subject.size * 2).contains(&size) {
                let text = format!("{command} left {size} of {} elements", subject.size);
                return Err(Error::other(text));
            }
        }
        Ok(costs)
    });
    costs.collect()
}

/// Noise seldom strikes the same command in every attempt, and linear cost always does.
fn measure_until_clear(
    subjects: &mut [Subject; 2],
    command: &str,
    way: Way,
    rounds: usize,
) -> Result<Cost> {
    let mut cost = measure(subjects, command, way, rounds)?;
    for _ in 1..ATTEMPTS {
        if cost.ratio() > RATIO_MAX {
            cost = measure(subjects, command, way, rounds)?;
        }
    }
    Ok(cost)
}

fn measure(subjects: &mut [Subject; 2], command: &str, way: Way, rounds: usize) -> Result<Cost> {
    let [small, large] = subjects;
    let (mut calls, calls_max) = (1, small.size.div_ceil(ELEMENTS_PER_CALL));
    // The first call is not timed, since it may make a buffer grow.
    large.time(command, way, 1)?;
    while calls < calls_max && large.time(command, way, calls)? < BATCH_SECONDS {
        calls = calls_max.min(calls * 3);
    }
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds * BATCHES_PER_ROUND {
        for (subject, times) in subjects.iter_mut().zip(&mut times) {
            times.push(subject.time(command, way, calls)? / calls as f64);
        }
    }
    Ok(Cost(times.map(median)))
}

/// A server with one family's data at one size.
struct Subject {
    client: Client,
    size: usize,
    calls: usize,
    /// Put before a command, it runs that in a script.
    script: String,
    _server: Server,
}

impl Subject {
    fn start(family: &Family, size: usize) -> Result<Self> {
        let flags = "--address 127.0.0.1:0 --durability memory --max-value-bytes 512mb --script-undeclared-keys yes";
        let server = Server::start(RUVIO, flags.split(' '))?;
        let mut client = server.connect()?;
        for &(is_for_each, command) in &family.fill {
            let command = command.replace("{last}", &(size - 1).to_string());
            let numbers = 0..if is_for_each { size } else { 1 };
            repeat(&mut client, numbers, |number| {
                command.replace("{i}", &number.to_string())
            })?;
        }
        let sha = call(&mut client, "SCRIPT LOAD 'return redis.call(unpack(ARGV))'")?;
        Ok(Self {
            client,
            size,
            calls: 0,
            script: format!("EVALSHA {} 0", sha.text().unwrap_or_default()),
            _server: server,
        })
    }

    /// Seconds for a pipeline. Each call has a transaction or script of its own, so that a cost
    /// that is paid once for each of those shows too.
    fn time(&mut self, command: &str, way: Way, calls: usize) -> Result<f64> {
        let mut lines = Vec::new();
        for _ in 0..calls {
            self.calls += 1;
            let commands = command
                .replace("{i}", &(self.calls * STRIDE % self.size).to_string())
                .replace("{new}", &(self.size + self.calls).to_string())
                .replace("{last}", &(self.size - 1).to_string());
            for line in commands.split("; ") {
                match way {
                    Way::Alone => lines.push(line.into()),
                    Way::Transaction => lines.extend(["MULTI", line, "EXEC"].map(String::from)),
                    Way::Script => lines.push(format!("{} {line}", self.script)),
                }
            }
        }
        let start = Instant::now();
        let replies = pipeline(&mut self.client, &lines)?;
        let seconds = start.elapsed().as_secs_f64();
        // A command that finds nothing is quick for the wrong reason.
        match replies.iter().any(is_nothing) {
            true => Err(Error::other(format!("{command} found nothing"))),
            false => Ok(seconds),
        }
    }
}

fn is_nothing(reply: &Reply) -> bool {
    match reply {
        Reply::Array(items) => items.iter().all(is_nothing),
        reply => *reply == Reply::Null,
    }
}
