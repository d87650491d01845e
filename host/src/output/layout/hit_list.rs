//! The list that `annotate --hits` writes and `types --annotate` reads, as text, JSON or CSV.
//!
//! Each form names the binary and gives the linker's addresses, so it can be read without the
//! recording.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::table::with_counts;
use crate::analysis::heat::{AnnotatedFunction, AnnotatedInstruction, Counts, Hit, Hits, Source};
use crate::escape::terminal;
use crate::image::{BuildId, Catalog};
use crate::types::Reason;
use crate::words::{hex, parse_number};

/// That of the text. JSON and CSV need none, since their fields are promised.
const VERSION: u64 = 1;
/// The fields that follow `;` in a line of text, where they are not zero or null.
const COUNTS: [&str; 7] = ["samples", "unplaced", "loads", "stores", "hits", "misses", "latency"];

fn object(
    function: &AnnotatedFunction,
    instruction: &AnnotatedInstruction,
    source: Source,
) -> Value {
    let (member, line) = (instruction.member.as_ref(), instruction.source.as_ref());
    let object = json!({
        "type": "instruction", "percent": (instruction.percent * 100.0).round() / 100.0,
        "offset": instruction.address - function.start, "instruction": instruction.text,
        "symbol": function.name, "ip": hex(instruction.address), "dso": function.dso,
        "struct": member.map(|it| &it.record), "member": member.map(|it| &it.member),
        "reason": instruction.reason.map(Reason::name),
        "file": line.map(|it| &it.file), "line": line.map(|it| it.line),
        "binary": function.file.as_deref().map(Path::to_string_lossy),
        "build_id": function.build_id.map(|id| id.to_string()),
        "source": source.name(), "corrected": instruction.corrected > 0,
        "period": instruction.counts.period, "unplaced": instruction.unplaced.samples,
    });
    with_counts(object, instruction.counts, Some(source))
}

pub(super) fn objects(function: &AnnotatedFunction, source: Source) -> impl Iterator<Item = Value> {
    function.instructions.iter().map(move |instruction| object(function, instruction, source))
}

pub(super) fn text(
    function: &AnnotatedFunction,
    source: Source,
    samples: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let id = function.build_id.map_or("-".to_owned(), |id| id.to_string());
    let binary = function.file.as_deref().map_or("-".into(), Path::to_string_lossy);
    writeln!(out, "# {}: {}", terminal(&function.name), terminal(samples))?;
    writeln!(
        out,
        "# start={:#x} version={VERSION} source={} build_id={id} binary={}",
        function.start,
        source.name(),
        terminal(&binary)
    )?;
    writeln!(out, "# Percent   Offset  Instruction")?;
    for instruction in &function.instructions {
        let fields = object(function, instruction, source);
        let counts = COUNTS.iter().filter_map(|name| {
            Some(format!(" {name}={}", fields[name].as_u64().filter(|&it| it > 0)?))
        });
        let member =
            instruction.member.as_ref().map_or(String::new(), |member| format!(" {member}"));
        let text = format!("{:44} #{member} ;{}", instruction.text, counts.collect::<String>());
        writeln!(
            out,
            "{:9.2} {:#8x}  {}",
            instruction.percent,
            instruction.address - function.start,
            terminal(&text)
        )?;
    }
    writeln!(out)
}

type Fields = Map<String, Value>;

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| parse_number(value.as_str()?))
}

fn pairs(text: &str) -> impl Iterator<Item = (String, Value)> {
    text.split_whitespace()
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.into()))
}

/// Each row with its line's number; `None` for a line that is not understood.
fn rows(text: &str) -> Vec<(usize, Option<Fields>)> {
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    if text.starts_with('{') {
        return lines.map(|(line, number)| (number, serde_json::from_str(line).ok())).collect();
    }
    if text.starts_with("percent,") {
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let names = reader.headers().cloned().unwrap_or_default();
        let fields = |record: csv::StringRecord| {
            names.iter().zip(&record).map(|(name, cell)| (name.to_owned(), cell.into())).collect()
        };
        return (2..).zip(reader.records().map(|record| record.ok().map(fields))).collect();
    }
    let (mut function, mut rows) = (Fields::new(), Vec::new());
    for (line, line_number) in lines {
        if let Some((head, binary)) =
            line.split_once(" binary=").filter(|_| line.starts_with("# start="))
        {
            function = pairs(head).chain([("binary".to_owned(), binary.into())]).collect();
        } else if !line.starts_with('#') {
            let row = || {
                let distance = number(&line.split_whitespace().nth(1)?.into())?;
                let ip = (
                    "ip".to_owned(),
                    number(function.get("start")?)?.checked_add(distance)?.into(),
                );
                Some(
                    function
                        .clone()
                        .into_iter()
                        .chain(pairs(line.rsplit_once(';')?.1))
                        .chain([ip])
                        .collect(),
                )
            };
            rows.push((line_number, row()));
        }
    }
    rows
}

/// Reads a list. The numbers of the lines that were not understood come back too.
pub fn read(text: &str, catalog: &Catalog) -> Result<(Hits, Vec<usize>)> {
    let text = text.trim_start_matches('\u{feff}');
    let advice = "pipe `ptdec annotate --hits` into this command";
    ensure!(!text.trim().is_empty(), "standard input is empty\n  {advice}");
    let (mut hits, mut bad_lines) =
        (Hits { events: vec!["annotate --hits".to_owned()], ..Hits::default() }, Vec::new());
    for (line, row) in rows(text) {
        let version = row.as_ref().and_then(|row| number(row.get("version")?));
        ensure!(
            version.is_none_or(|it| it <= VERSION),
            "this list of hits is from a newer ptdec\n  {advice}"
        );
        if row.context("no row").and_then(|row| add(&mut hits, &row, catalog)).is_err() {
            bad_lines.push(line);
        }
    }
    if hits.hits.is_empty() && !bad_lines.is_empty() {
        bail!(
            "standard input is not a list of hits: line {} is not understood\n  {advice}",
            bad_lines[0]
        );
    }
    Ok((hits, bad_lines))
}

fn add(hits: &mut Hits, row: &Fields, catalog: &Catalog) -> Result<()> {
    let text = |name| row.get(name).and_then(Value::as_str).unwrap_or_default();
    let [samples, unplaced, loads, stores, cached, misses, latency] =
        COUNTS.map(|name| row.get(name).and_then(number).unwrap_or(0));
    let address = row.get("ip").and_then(number).context("no address")?;
    hits.source = Source::named(text("source")).context("no source")?;
    let image = catalog.user(text("binary"), BuildId::from_hex(text("build_id")));
    let offset =
        image.binary().and_then(|binary| binary.elf().offset_of(address)).unwrap_or(address);
    let counts = Counts {
        samples: samples.saturating_sub(unplaced),
        loads,
        stores,
        hits: cached,
        misses,
        latency: latency.saturating_mul(loads),
        period: 0,
    };
    let hit = Hit {
        image: Some(image),
        offset,
        thread: 0,
        is_corrected: false,
        unplaced: None,
        data: None,
        counts,
    };
    let lost = Hit {
        unplaced: Some(Reason::Skid),
        counts: Counts { samples: unplaced, ..Counts::default() },
        ..hit.clone()
    };
    hits.hits.extend([hit, lost].into_iter().filter(|hit| hit.counts.samples > 0));
    Ok(())
}
