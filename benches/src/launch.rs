//! `launch RUNS PROGRAM [ARGUMENT...]` prints the least seconds and the least peak of memory, in
//! bytes, of so many runs.
//!
//! Linux reports a child's peak as no less than its parent's, so the parent has to be this small.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let mut next = || arguments.next().context("usage: launch RUNS PROGRAM [ARGUMENT...]");
    let runs: usize = next()?.to_string_lossy().parse()?;
    let mut command = Command::new(next()?);
    command.args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
    let (mut seconds, mut peak) = (f64::MAX, u64::MAX);
    for _ in 0..runs {
        let start = Instant::now();
        let usage = command.spawn().with_context(|| format!("cannot run {command:?}"))?.wait4()?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
        peak = peak.min(usage.rusage.maxrss);
        ensure!(usage.status.success(), "{command:?} ended with {}", usage.status);
    }
    println!("{seconds} {peak}");
    Ok(())
}
