//! A suggested member order.

use std::io::Result;

use serde_json::{Value, json};

use super::declaration::{Declaration, declarator};
use crate::analysis::heat::{RecordHeat, Score, Suggestion};

pub fn object(record: &RecordHeat, Suggestion { order, before, after }: &Suggestion) -> Value {
    let name = |row: usize| record.layout.members[row].full_name();
    json!({
        "type": "suggestion", "struct": record.layout.name,
        "order": order.iter().map(|placed| name(placed.row)).collect::<Value>(),
        "offsets": order.iter().map(|placed| placed.offset).collect::<Value>(),
        "aligned": order.iter().filter(|placed| placed.starts_line).map(|placed| name(placed.row)).collect::<Value>(),
        "lines_before": before.hot_lines, "lines_after": after.hot_lines,
        "lines_per_function_before": before.lines_per_function, "lines_per_function_after": after.lines_per_function,
        "shared_lines_before": before.shared_lines, "shared_lines_after": after.shared_lines,
        "size_before": before.size, "size_after": after.size,
    })
}

fn score(label: &str, score: &Score) -> String {
    let Score { size, hot_lines, lines_per_function, shared_lines } = score;
    format!(
        "/* {label} cache lines touched: {hot_lines} ({lines_per_function:.2} by each function), falsely shared: {shared_lines}, size: {size} */"
    )
}

pub fn text(
    present: &mut Declaration<'_>,
    Suggestion { order, before, after }: &Suggestion,
) -> Result<()> {
    if before == after {
        return writeln!(
            present.out,
            "\n/* No better order was found. */\n{}\n",
            score("as it is,", before)
        );
    }
    writeln!(present.out, "\n/* Suggested order; in Rust it needs #[repr(C)]. */")?;
    // The counts of the present cache lines say nothing of the new ones.
    let mut record = present.record.clone();
    record.lines.clear();
    let mut declaration = Declaration { out: present.out, record: &record, source: present.source };
    declaration.open()?;
    let mut line = 0;
    for placed in order {
        let member = &record.layout.members[placed.row];
        let alignment = if placed.starts_line { " __attribute__((aligned(64)))" } else { "" };
        let place = format!("/* {:5} {:5} */", placed.offset, member.size);
        declaration.boundary(&mut line, placed.offset, 1)?;
        declaration.line(
            1,
            &format!("{}{alignment};", declarator(member)),
            &place,
            Some(record.members[placed.row]),
        )?;
    }
    writeln!(present.out, "}};\n{}\n{}\n", score("before:", before), score("after: ", after))
}
