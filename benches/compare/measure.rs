//! Interleaved rounds, and the table that they end in.

use std::sync::LazyLock;
use std::time::Instant;
use std::{env, fs};

pub const MIB: usize = 1 << 20;

static QUICK: LazyLock<bool> = LazyLock::new(|| env::args().any(|word| word == "--quick"));

/// A count or size: the real one, or a tiny one that only shows that the benchmark works.
pub fn full_or_quick<T>(full: T, quick: T) -> T {
    if *QUICK { quick } else { full }
}

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    PerSecond,
    Bytes,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 0.01 => format!("{:.3} ms", value * 1e3),
            Self::Seconds if value < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::PerSecond => format!("{value:.0} a second"),
            Self::Bytes => format!("{:.1} MiB", value / MIB as f64),
        }
    }
}

pub fn heading(title: &str) {
    println!("\n### {title}\n\n| Work | Postern | Beside | Its figure | Postern's lead |");
    println!("|---|--:|---|--:|--:|");
}

pub fn row(work: &str, unit: Unit, ours: f64, peer: Option<(&str, f64)>) {
    let beside = peer.map_or("| |".into(), |(name, theirs)| {
        let lead = if let Unit::PerSecond = unit { ours / theirs } else { theirs / ours };
        format!("{name} | {} | {lead:.2}x", unit.show(theirs))
    });
    println!("| {work} | {} | {beside} |", unit.show(ours));
}

/// Measures one round.
pub type Round<'a> = &'a mut dyn FnMut() -> f64;

/// Prints the median round of Postern beside that of each peer. All take turns, in an order that
/// rotates, so that a noisy second costs each the same. The first round only warms up.
pub fn compare<'a>(work: &str, unit: Unit, ours: Round<'a>, peers: Vec<(&'a str, Round<'a>)>) {
    if env::var("POSTERN_BENCH_ONLY").is_ok_and(|words| !work.contains(&words)) {
        return;
    }
    let mut all: Vec<_> =
        [("", ours)].into_iter().chain(peers).map(|(n, r)| (n, r, vec![])).collect();
    let (start, (rounds, seconds)) = (Instant::now(), full_or_quick((10, 30), (2, 0)));
    for round in (0..).take_while(|round| *round < rounds || start.elapsed().as_secs() < seconds) {
        for turn in 0..all.len() {
            let next = (round + turn) % all.len();
            let (_, measure, figures) = &mut all[next];
            figures.extend(Some(measure()).filter(|_| round > 0));
        }
    }
    let medians: Vec<_> = all.into_iter().map(|(name, _, all)| (name, median(all))).collect();
    for peer in &medians[1..] {
        row(work, unit, medians[0].1, Some(*peer));
    }
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median of `count` measurements.
pub fn p50(count: usize, mut measure: impl FnMut() -> f64) -> f64 {
    median((0..count).map(|_| measure()))
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// A figure in bytes from a file such as `/proc/PID/status`.
pub fn memory(pid: u32, file: &str, field: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let figure = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(figure.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}

/// A list of invoices in JSON, of just this many bytes.
pub fn document(size: usize) -> String {
    let mut text = String::from(r#"{"data":["#);
    for id in 1.. {
        let item = format!(
            r#"{{"id":{id},"customer":"cus_{:x}","total":{},"paid":true,"note":"Seats for the {id}th month"}},"#,
            id * 2_654_435_761_u64,
            id * 37 % 10_000
        );
        if text.len() + item.len() + 16 > size {
            break;
        }
        text += &item;
    }
    text.pop();
    text += r#"],"pad":""#;
    format!("{text}{}\"}}", "x".repeat(size - text.len() - 2))
}
