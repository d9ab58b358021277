//! `cargo bench` compares Ruvio with its peers, Redis and Valkey, at the same durability.
//!
//! This file is not `main.rs`, because Cargo would then take the directory for a test.

mod backup;
mod blocks;
mod changes;
mod chart;
mod churn;
mod cluster;
mod contender;
mod cost;
mod eviction;
mod group;
mod keyed_load;
mod lines;
mod load;
mod measure;
mod memory;
mod replication;
mod report;
mod rows;
mod shards;
mod size;
mod stalls;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod usage;

use std::io::{Error, Result};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use self::contender::{Contender, version_banner};
use self::rows::{ROWS, Row};

/// Compares Ruvio with each of redis-server and valkey-server that is on PATH, and prints a
/// Markdown table. Needs redis-benchmark on PATH.
#[derive(Parser)]
#[command(bin_name = "cargo bench --", after_help = list_rows())]
struct Options {
    /// Runs only the rows whose names start with one of these
    prefixes: Vec<String>,
    /// How often each server runs each row
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// Multiplies the numbers of keys and the length of a run
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = parse_scale)]
    scale: f64,
    /// Draws the rows' leads in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
}

/// A function that prints a table takes the number of rounds and the scale.
type PrintTable = fn(usize, f64) -> Result<()>;

/// These tables hold the measurements that do not fit the main table's columns.
const TABLES: &[(&str, PrintTable)] = &[
    (size::NAME, size::print_table),
    (stalls::NAME, stalls::print_table),
    (churn::NAME, churn::print_table),
    (tools::NAME, tools::print_table),
    (backup::NAME, backup::print_table),
    (changes::NAME, changes::print_table),
    (blocks::NAME, blocks::print_table),
    (shards::NAME, shards::print_table),
    (replication::NAME, replication::print_table),
    (group::NAME, group::print_table),
    (cluster::NAME, cluster::print_table),
    (cost::NAME, cost::print_table),
    (eviction::NAME, eviction::print_table),
    (memory::NAME, memory::print_table),
];

fn row_names() -> impl Iterator<Item = &'static str> {
    let rows = ROWS.iter().map(|row| row.name);
    rows.chain(TABLES.iter().map(|(name, _)| *name))
}

fn list_rows() -> String {
    let names = Vec::from_iter(row_names()).join("\n  ");
    format!("Rows (c is the number of clients, p the depth of each one's pipeline):\n  {names}")
}

fn parse_scale(text: &str) -> std::result::Result<f64, &'static str> {
    let scale = text
        .parse()
        .ok()
        .filter(|scale| (0.001..=100.0).contains(scale));
    scale.ok_or("expected a number from 0.001 to 100")
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, but without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let prefixes = &options.prefixes;
    let picks_nothing = |prefix: &&String| !row_names().any(|name| name.starts_with(*prefix));
    if let Some(prefix) = prefixes.iter().find(picks_nothing) {
        let text = format!("no row starts with '{prefix}'\n\n{}", list_rows());
        return Err(Error::other(text));
    }
    let is_chosen =
        |name: &str| prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix));
    if version_banner(load::PROGRAM)?.is_none() {
        return Err(Error::other(
            "redis-benchmark is not on PATH; it comes with Redis, or in Debian's redis-tools",
        ));
    }
    let contenders = Contender::all()?;
    report::print_head(&contenders, options);
    let mut leads = Vec::new();
    for (index, row) in ROWS.iter().filter(|row| is_chosen(row.name)).enumerate() {
        if index == 0 {
            report::print_columns(&contenders);
        }
        let lead = report::print_row(row, &run_rounds(row, &contenders, options)?);
        leads.extend(lead.map(|lead| (row.name, lead)));
    }
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::svg(&leads))?;
    }
    for (_, print_table) in TABLES.iter().filter(|(name, _)| is_chosen(name)) {
        print_table(options.rounds.get(), options.scale)?;
    }
    Ok(())
}

/// The servers take turns, and a different one opens each round, so that drift favours none.
fn run_rounds(
    row: &Row,
    contenders: &[Contender],
    options: &Options,
) -> Result<Vec<Vec<Vec<f64>>>> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 0..options.rounds.get() {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            let contender = &contenders[index];
            let figures = measure::measure(row, contender, options.scale).map_err(|error| {
                Error::other(format!("{}, {}: {error}", row.name, contender.name))
            })?;
            samples[index].push(figures);
        }
    }
    Ok(samples)
}
