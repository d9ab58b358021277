//! The results as a Markdown table, a line at a time.

use crate::Options;
use crate::contender::Contender;
use crate::rows::Row;

pub fn print_head(contenders: &[Contender], options: &Options) {
    let versions = contenders
        .iter()
        .map(|one| format!("{} {}", one.name, one.version));
    let cpu = crate::proc_field("/proc/cpuinfo", "model name");
    let cpu = cpu.as_deref().unwrap_or("an unknown CPU");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let Options { rounds, scale, .. } = options;
    println!(
        "{} on {cpu}, {cores} cores.",
        Vec::from_iter(versions).join(", ")
    );
    println!("Medians; rounds: {rounds}, scale: {scale}. A lead above 1× is in Ruvio's favour.");
    if cfg!(debug_assertions) {
        println!("Ruvio is a debug build, so these figures say nothing about it.");
    }
}

pub fn print_columns(contenders: &[Contender]) {
    let names = Vec::from_iter(contenders.iter().map(|one| one.name)).join(" | ");
    println!("\n| Row | Unit | {names} | Lead over the better peer |");
    println!("|---|---|{}", "--:|".repeat(contenders.len() + 1));
}

/// `samples` has the figures of each contender, Ruvio's first.
pub fn print_row(row: &Row, samples: Vec<Vec<f64>>) {
    let medians: Vec<_> = samples.into_iter().map(median).collect();
    let lead = |ours, peer| row.metric.lead(ours, peer);
    print_figures(&row.name(), row.metric.unit(), &medians, lead);
}

/// Ruvio's figure is the first.
pub fn print_figures(name: &str, unit: &str, figures: &[f64], lead: impl Fn(f64, f64) -> f64) {
    let leads = figures[1..].iter().map(|peer| lead(figures[0], *peer));
    let lead = leads
        .reduce(f64::min)
        .map_or("no peer".into(), |lead| format!("{lead:.2}×"));
    let figures = Vec::from_iter(figures.iter().copied().map(with_commas)).join(" | ");
    println!("| {name} | {unit} | {figures} | {lead} |");
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

fn with_commas(figure: f64) -> String {
    let mut text = format!("{figure:.0}");
    for position in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    text
}
