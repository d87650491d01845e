//! `doctor`'s results.

use std::io::{self, Write};

use serde_json::json;

use crate::escape::terminal;
use crate::output::Format;
use crate::output::objects::Objects;
use crate::record::doctor::Finding;

pub fn findings(out: &mut dyn Write, findings: &[Finding], format: Format) -> io::Result<()> {
    if format != Format::Text {
        let mut objects = Objects::new(out, format, "check");
        return findings.iter().try_for_each(|Finding { check, works, detail, remedy }| {
            objects.write(&json!({
                "type": "check", "name": check, "works": works, "detail": detail, "remedy": remedy,
            }))
        });
    }
    for Finding { check, works, detail, remedy } in findings {
        let verdict = if *works { "yes" } else { "no" };
        writeln!(out, "{verdict:<3} {check:<19} {}", terminal(detail))?;
        if let Some(remedy) = remedy {
            writeln!(out, "{:23} -> {}", "", terminal(remedy))?;
        }
    }
    Ok(())
}
