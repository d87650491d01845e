//! The least that a process must do to get edge counts from iptr: `iptr-edges TRACE_DIR`.

#[path = "../src/decoding/iptr.rs"]
#[allow(dead_code, reason = "the benchmark uses the rest")]
mod iptr;

use std::path::PathBuf;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("usage: iptr-edges TRACE_DIR")?);
    let trace = std::fs::read(folder.join("trace.pt"))?;
    let pages = iptr::Pages::open(&folder)?;
    let mut bitmap = vec![0; iptr::BITMAP];
    iptr::edges(&trace, &mut iptr::analyzer(&pages, &mut bitmap))?;
    println!("{}", bitmap.iter().filter(|&&count| count != 0).count());
    Ok(())
}
