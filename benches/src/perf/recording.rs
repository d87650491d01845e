//! `record` beside `perf record`: the time to start and end, the workload's slowdown, and losses.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, measure, project, ptdec};

const HITS: u64 = 500_000;
const RUNS: usize = 7;

pub fn run(bench: &Bench) -> Result<()> {
    let file = bench.scratch("recording.data");
    let perf = || Command::new("perf");
    if output(&mut record(perf(), &file, "-- /bin/true")).is_err() {
        bench.skip("recording", "perf is not installed, or may not record here");
        return Ok(());
    }
    let [ours, theirs] =
        [ptdec(), perf()].map(|tool| measure(&mut record(tool, &file, "-- /bin/true"), RUNS));
    bench.compare("record -- /bin/true", "perf", ours?, theirs?);

    let program = build(bench)?;
    let by_address = format!("-e mem:{}/8:w", output(&mut Command::new(&program))?.trim());
    let (dwarf, calls) = ("-e cpu-clock --call-graph dwarf", "-e syscalls:sys_enter_getppid");
    let workloads = [
        ("timer samples", ["-e cpu-clock -g"; 2], "compute 200000000"),
        ("DWARF stacks", [dwarf; 2], "compute 200000000"),
        ("tracepoint", [calls; 2], "calls 500000"),
        ("breakpoint", ["-e w:counter", &by_address], "store 50000"),
    ];
    for (name, flags, work) in workloads {
        let mut commands = [(ptdec(), flags[0]), (perf(), flags[1])]
            .map(|(tool, flags)| record(tool, &file, flags));
        commands.iter_mut().for_each(|command| _ = command.arg(&program).args(work.split(' ')));
        match best_by_turns(&mut commands) {
            Ok([ours, theirs]) => bench.figure(
                &format!("workload's time with {name}"),
                ours / theirs,
                "x that under perf",
            ),
            Err(error) => bench.skip(name, &format!("{error:#}")),
        }
    }
    count_losses(bench, &file, &program)
}

fn record(mut tool: Command, file: &Path, flags: &str) -> Command {
    tool.args(["record", "-q", "-o"]).arg(file).args(flags.split(' '));
    tool.env("PERF_BUILDID_DIR", file.with_extension("cache"));
    tool
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Not position-independent, since perf needs the variable's address.
fn build(bench: &Bench) -> Result<PathBuf> {
    let (source, program) = (project("benches/src/perf/recording.c"), bench.scratch("workload"));
    output(Command::new("cc").args(["-O2", "-g", "-no-pie", "-o"]).arg(&program).arg(source))?;
    Ok(program)
}

/// The least time that each prints. They take turns, so that a busy spell hits both.
fn best_by_turns(commands: &mut [Command; 2]) -> Result<[f64; 2]> {
    let mut best = [f64::MAX; 2];
    for _ in 0..RUNS {
        for (command, best) in commands.iter_mut().zip(&mut best) {
            *best = best.min(output(command)?.trim().parse()?);
        }
    }
    Ok(best)
}

fn count_losses(bench: &Bench, file: &Path, program: &Path) -> Result<()> {
    output(record(ptdec(), file, "-e w:counter").arg(program).args(["store", &HITS.to_string()]))?;
    let samples = output(Command::new("perf").args(["script", "-F", "tid", "-i"]).arg(file))?;
    let missing = HITS as f64 - samples.lines().count() as f64;
    bench.figure(&format!("of {HITS} breakpoint hits, perf finds all but"), missing, "in our file");
    Ok(())
}
