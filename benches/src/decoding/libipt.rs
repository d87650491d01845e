//! Debian's libipt, through a small C program that times itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::bench::{Bench, project};

pub struct Libipt(PathBuf);

/// The best pass.
pub struct Pass {
    pub seconds: f64,
    /// Packets or instructions.
    pub count: u64,
    pub checksum: u64,
}

impl Libipt {
    /// Builds the program, or says why it cannot.
    pub fn build(bench: &Bench) -> Option<Self> {
        let program = bench.scratch("libipt");
        let mut compile = Command::new("cc");
        compile
            .arg("-O2")
            .arg(project("benches/peers/libipt.c"))
            .arg("-lipt")
            .arg("-o")
            .arg(&program);
        if program.exists() || compile.output().is_ok_and(|output| output.status.success()) {
            return Some(Self(program));
        }
        bench.skip("libipt", "cannot build against it; install libipt-dev");
        None
    }

    /// One process that decodes `trace`, with the pages in `folder`, `passes` times.
    pub fn command(&self, job: &str, passes: u64, trace: &Path, folder: &Path) -> Command {
        let mut command = Command::new(&self.0);
        command.args([job, &passes.to_string()]).arg(trace);
        command.args(["pages.addr", "pages.dump"].map(|name| folder.join(name)));
        command
    }

    pub fn run(&self, job: &str, passes: u64, trace: &Path, folder: &Path) -> Result<Pass> {
        let output = self.command(job, passes, trace, folder).output()?;
        let text = String::from_utf8(output.stdout)?;
        let numbers: Vec<u64> = text.split_whitespace().flat_map(str::parse).collect();
        let [nanoseconds, count, checksum, errors] = numbers[..] else {
            bail!("libipt failed: {}", String::from_utf8_lossy(&output.stderr));
        };
        ensure!(errors == 0, "libipt found {errors} errors in {}", trace.display());
        Ok(Pass { seconds: nanoseconds as f64 / 1e9, count, checksum })
    }
}
