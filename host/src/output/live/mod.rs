//! The results of `stat`, `watch` and `doctor`.

pub mod accesses;
pub mod counts;

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Format, escape};

/// One thing that `doctor` tried.
#[derive(Clone, Debug)]
pub struct Finding {
    pub check: &'static str,
    pub works: bool,
    /// What it gives, or what stands in the way.
    pub detail: String,
    pub remedy: Option<String>,
}

pub fn findings(out: &mut impl Write, findings: &[Finding], format: Format) -> io::Result<()> {
    let object = |Finding { check, works, detail, remedy }: &Finding| json!({"type": "check", "name": check, "works": works, "detail": detail, "remedy": remedy});
    if format != Format::Text {
        return objects(
            out,
            findings.iter().map(object),
            format,
            &["name", "works", "detail", "remedy"],
            true,
        );
    }
    for Finding { check, works, detail, remedy } in findings {
        writeln!(
            out,
            "{:<3} {check:<19} {}",
            if *works { "yes" } else { "no" },
            escape::terminal(detail)
        )?;
        if let Some(remedy) = remedy {
            writeln!(out, "{:23} -> {}", "", escape::terminal(remedy))?;
        }
    }
    Ok(())
}

/// Writes JSON lines, or those `columns` of them as CSV.
fn objects(
    out: &mut impl Write,
    mut rows: impl Iterator<Item = Value>,
    format: Format,
    columns: &[&str],
    with_header: bool,
) -> io::Result<()> {
    if format == Format::Json {
        return rows.try_for_each(|row| writeln!(out, "{row}"));
    }
    if with_header {
        writeln!(out, "{}", columns.join(","))?;
    }
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => escape::csv(text),
        other => other.to_string(),
    };
    rows.try_for_each(|row| {
        writeln!(
            out,
            "{}",
            columns.iter().map(|column| cell(&row[column])).collect::<Vec<_>>().join(",")
        )
    })
}
