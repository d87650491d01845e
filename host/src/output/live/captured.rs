//! `record`'s last line.

use std::io::{self, Write};
use std::path::Path;

use crate::escape;
use crate::record::Summary;

/// Says what was written to `path`, in perf's words.
pub fn captured(out: &mut dyn Write, summary: &Summary, path: &Path) -> io::Result<()> {
    let (megabytes, path) = (summary.bytes as f64 / f64::from(1 << 20), path.to_string_lossy());
    let samples = match summary.samples {
        0 => String::new(),
        count => format!(" ({count} samples)"),
    };
    let path = escape::terminal(&path);
    // One write, so that the command's children cannot cut into the line.
    let line = format!("[ ptdec record: Captured and wrote {megabytes:.3} MB {path}{samples} ]\n");
    out.write_all(line.as_bytes())
}
