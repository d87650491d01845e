//! Results for programs: JSON lines, or a CSV table made from the same objects.

use std::io::{Result, Write};

use serde_json::Value;

use super::Format;
use crate::escape;

/// Writes objects as JSON lines, or those of one type as a CSV table.
pub struct Objects<'a> {
    out: &'a mut dyn Write,
    is_csv: bool,
    row_type: &'static str,
    /// `None` until the heading is written.
    columns: Option<Vec<String>>,
}

impl<'a> Objects<'a> {
    /// The table's columns are the fields of its first row, unless [`head`](Self::head) comes first.
    pub fn new(out: &'a mut dyn Write, format: Format, row_type: &'static str) -> Self {
        Self { out, is_csv: format == Format::Csv, row_type, columns: None }
    }

    /// Chooses the columns and, if `is_shown`, writes their heading.
    pub fn head(&mut self, columns: &[&str], is_shown: bool) -> Result<()> {
        self.columns = Some(columns.iter().map(|&name| name.to_owned()).collect());
        if self.is_csv && is_shown { writeln!(self.out, "{}", columns.join(",")) } else { Ok(()) }
    }

    /// Takes the columns from `row`.
    pub fn head_like(&mut self, row: &Value) -> Result<()> {
        let names = row.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        self.head(&names.filter(|&name| name != "type").collect::<Vec<_>>(), true)
    }

    pub fn write(&mut self, object: &Value) -> Result<()> {
        if !self.is_csv {
            serde_json::to_writer(&mut *self.out, object)?;
            return self.out.write_all(b"\n");
        }
        if object["type"] != self.row_type {
            return Ok(());
        }
        if self.columns.is_none() {
            self.head_like(object)?;
        }
        let cells = self.columns.iter().flatten().map(|name| csv_cell(&object[name]));
        writeln!(self.out, "{}", cells.collect::<Vec<_>>().join(","))
    }
}

pub fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => escape::csv(text),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::Array(_) | Value::Object(_) => escape::csv(&value.to_string()),
    }
}

/// The fields of `first`, then those of `second`.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        fields.extend(more);
    }
    first
}
