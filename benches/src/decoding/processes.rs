//! `ptdec decode` as a whole process: start-up, threads and memory.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

use super::Trace;
use super::libipt::Libipt;
use crate::bench::{Bench, measure, ptdec, sibling};

fn decode(trace: &Path, folder: &Path, flags: &[&str]) -> Command {
    let mut command = ptdec();
    command.arg("decode").arg(trace).arg("--page-dump").arg(folder.join("pages")).args(flags);
    command
}

pub fn run(bench: &Bench) -> Result<()> {
    let traces = Trace::all(bench)?;
    let largest = traces.iter().max_by_key(|trace| trace.bytes.len()).context("no trace")?;
    start_up(bench, largest)?;
    threads(bench, largest)?;
    streaming(bench, largest)
}

/// On the first megabyte or so of `trace`.
fn start_up(bench: &Bench, trace: &Trace) -> Result<()> {
    let later = trace.bytes.get(1_000_000..).and_then(ptdec_pt::find_psb);
    let part = &trace.bytes[..later.map_or(trace.bytes.len(), |offset| 1_000_000 + offset)];
    let (folder, path) = (bench.scratch(""), bench.scratch("trace.pt"));
    std::fs::write(&path, part)?;
    for name in ["pages.addr", "pages.dump"] {
        std::fs::write(folder.join(name), std::fs::read(trace.folder.join(name))?)?;
    }
    let size = format!("{:.1} MB", part.len() as f64 / 1e6);
    if let Some(libipt) = Libipt::build(bench) {
        let ours = measure(&mut decode(&path, &folder, &["-j", "1"]), 100)?;
        let theirs = measure(&mut libipt.command("blocks", 1, &path, &folder), 10)?;
        bench.compare(&format!("decode -j 1, {size}"), "libipt's blocks", ours, theirs);
    }
    let ours = measure(&mut decode(&path, &folder, &["-j", "1", "--show", "edges"]), 100)?;
    let theirs = measure(sibling("iptr-edges").arg(&folder), 100)?;
    bench.compare(&format!("decode -j 1 --show edges, {size}"), "iptr", ours, theirs);
    Ok(())
}

fn threads(bench: &Bench, trace: &Trace) -> Result<()> {
    let path = bench.scratch("long.pt");
    std::fs::write(&path, trace.bytes.repeat(100_000_000_usize.div_ceil(trace.bytes.len())))?;
    for (show, runs) in [("summary", 15), ("branches", 3)] {
        let time =
            |jobs| measure(&mut decode(&path, &trace.folder, &["-j", jobs, "--show", show]), runs);
        bench.compare(
            &format!("decode -j 2 --show {show}, 100 MB"),
            "-j 1",
            time("2")?,
            time("1")?,
        );
    }
    Ok(std::fs::remove_file(path)?)
}

fn streaming(bench: &Bench, trace: &Trace) -> Result<()> {
    let mut command = decode(Path::new("-"), &trace.folder, &[]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().context("no pipe")?;
    for _ in 0..2_000_000_000_usize.div_ceil(trace.bytes.len()) {
        input.write_all(&trace.bytes)?;
    }
    // The usage that `wait4` reports would include this process's own peak, from before the exec.
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    drop(input);
    ensure!(child.wait4()?.status.success(), "decoding standard input failed");
    let kilobytes: f64 = peak.context("no VmHWM")?.parse()?;
    bench.figure("decode -, 2 GB", kilobytes * 1024.0 / 1e6, "MB at the peak");
    Ok(())
}
