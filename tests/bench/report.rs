//! The report prints the results as a Markdown table, a line at a time.

use crate::Options;
use crate::contender::Contender;
use crate::rows::Row;
use crate::usage::proc_field;

pub fn print_head(contenders: &[Contender], options: &Options) {
    let versions = contenders
        .iter()
        .map(|each| format!("{} {}", each.name, each.version));
    let cpu = proc_field("/proc/cpuinfo", "model name");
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
    let names = Vec::from_iter(contenders.iter().map(|each| each.name)).join(" | ");
    println!("\n| Row | Unit | {names} | Lead over the better peer |");
    println!("|---|---|{}", "--:|".repeat(contenders.len() + 1));
}

/// Prints a row, and returns Ruvio's lead in the row's first unit. `samples` has each contender's
/// rounds, Ruvio's first.
pub fn print_row(row: &Row, samples: &[Vec<Vec<f64>>]) -> Option<f64> {
    let leads = row.metric.units().iter().enumerate().map(|(index, unit)| {
        let of_unit =
            |rounds: &Vec<Vec<f64>>| median(rounds.iter().map(|figures| figures[index]).collect());
        print_figures(row.name, unit, &Vec::from_iter(samples.iter().map(of_unit)))
    });
    Vec::from_iter(leads)[0]
}

/// Prints one line, and returns Ruvio's lead if there is a peer. Ruvio's figure is the first, and
/// more is better only in a rate.
pub fn print_figures(name: &str, unit: &str, figures: &[f64]) -> Option<f64> {
    let over = |peer: &f64| {
        if unit.ends_with("/s") {
            figures[0] / peer
        } else {
            peer / figures[0]
        }
    };
    let lead = figures[1..].iter().map(over).reduce(f64::min);
    let shown = lead.map_or("no peer".into(), |lead| format!("{lead:.2}×"));
    let figures = Vec::from_iter(figures.iter().copied().map(with_commas)).join(" | ");
    println!("| {name} | {unit} | {figures} | {shown} |");
    lead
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
