//! Rows as aligned text, JSON or CSV.

use std::io::{Result, Write};

use serde_json::Value;

use crate::analysis::heat::{Counts, Source};
use crate::output::{Format, escape};

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub fn hex(address: u64) -> String {
    format!("{address:#x}")
}

/// `object` with the fields of `counts`. What `source` cannot tell is null.
pub fn with_counts(mut object: Value, counts: Counts, source: Option<Source>) -> Value {
    let (any, memory) = (source.is_some(), source == Some(Source::Memory));
    object["samples"] = any.then_some(counts.samples).into();
    object["loads"] = any.then_some(counts.loads).into();
    object["stores"] = any.then_some(counts.stores).into();
    object["hits"] = memory.then_some(counts.hits).into();
    object["misses"] = memory.then_some(counts.misses).into();
    object["latency"] = counts.mean_latency().into();
    object
}

/// Writes objects as JSON lines, or those of one type as a CSV table.
pub struct Objects<'a> {
    out: &'a mut dyn Write,
    /// For CSV, the type of the rows, and whether their heading is still to come.
    table: Option<(&'static str, bool)>,
}

impl<'a> Objects<'a> {
    pub fn new(out: &'a mut dyn Write, format: Format, row_type: &'static str) -> Self {
        Self { out, table: (format == Format::Csv).then_some((row_type, true)) }
    }

    pub fn write(&mut self, object: &Value) -> Result<()> {
        let Some((row_type, needs_heading)) = &mut self.table else {
            return writeln!(self.out, "{object}");
        };
        let Some(fields) = object.as_object().filter(|fields| fields["type"] == *row_type) else {
            return Ok(());
        };
        let fields = || fields.iter().filter(|(name, _)| *name != "type");
        if std::mem::take(needs_heading) {
            writeln!(
                self.out,
                "{}",
                fields().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",")
            )?;
        }
        let cell = |(_, value): (_, &Value)| match value {
            Value::Null => String::new(),
            Value::String(text) => escape::csv(text),
            other => escape::csv(&other.to_string()),
        };
        writeln!(self.out, "{}", fields().map(cell).collect::<Vec<_>>().join(","))
    }
}

/// Writes a table in perf's manner. A heading that starts with `>` is of a column of numbers.
pub fn aligned(out: &mut dyn Write, headings: &[&str], rows: &[Vec<String>]) -> Result<()> {
    /// A longer cell runs over, so that one C++ name does not widen every row.
    const WIDEST: usize = 60;
    let names: Vec<_> =
        headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
    let width = |column: usize| {
        let cells =
            rows.iter().chain([&names]).map(|row| escape::terminal(&row[column]).chars().count());
        cells.max().unwrap_or(0).min(WIDEST)
    };
    let widths: Vec<_> = (0..names.len()).map(width).collect();
    let mut line = |lead: &str, cells: &[String]| {
        let cell =
            |((cell, &width), heading): ((&String, &usize), &&str)| match escape::terminal(cell) {
                cell if heading.starts_with('>') => format!("{cell:>width$}"),
                cell => format!("{cell:width$}"),
            };
        let cells: Vec<_> = cells.iter().zip(&widths).zip(headings).map(cell).collect();
        writeln!(out, "{lead} {}", cells.join("  ").trim_end())
    };
    line("#", &names)?;
    line("#", &widths.iter().map(|&width| ".".repeat(width)).collect::<Vec<_>>())?;
    rows.iter().try_for_each(|row| line(" ", row))
}
