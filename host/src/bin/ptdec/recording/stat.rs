//! `ptdec stat`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use ptdec::diagnostics::Usage;
use ptdec::output::Format;
use ptdec::output::live::counts::{Printer, Style, subject, write_raw};
use ptdec::record::{self, Counting, Scope, Split};

use super::flags::{self, Events, Names, Target};
use crate::{Context, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    events: Events,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    names: Names,
    /// Run the command N times, and show means and their errors
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Print the counts every so many milliseconds
    #[arg(short = 'I', long, value_name = "MS", conflicts_with_all = ["repeat", "exact"])]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    interval_print: Option<u64>,
    /// Print perf's separated fields
    #[arg(short = 'x', long, value_name = "SEP")]
    field_separator: Option<String>,
    /// Print perf's JSON; `--format json` prints ptdec's
    #[arg(short, long)]
    json_output: bool,
    /// With -p or -t: a count for each thread
    #[arg(long, conflicts_with = "no_aggr")]
    per_thread: bool,
    /// With -a or -C: a count for each processor
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// Do not scale up what had a counter for only part of the time
    #[arg(long)]
    no_scale: bool,
    /// Write the results to this file, apart from the command's output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to that file
    #[arg(long, requires = "output")]
    append: bool,
    /// Write the results to this descriptor; perf's choice is 2
    #[arg(long, value_name = "FD", conflicts_with = "output")]
    log_fd: Option<u32>,
    /// The command to run
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let mut setup = arguments.names.apply(arguments.target.setup(arguments.command)?);
    setup.events = arguments.events.parse(&setup.catalog)?;
    let split = match (&setup.scope, arguments.per_thread, arguments.no_aggr) {
        (_, false, false) => Split::Nothing,
        (Scope::Processes(_) | Scope::Threads(_), true, _) => Split::Thread,
        (Scope::System, _, true) => Split::Cpu,
        (_, true, _) => bail!(Usage(
            "--per-thread needs -p or -t; `ptdec watch` shows a command's threads".into()
        )),
        _ => bail!(Usage("-A needs -a or -C".into())),
    };
    let interval = arguments.interval_print.map(Duration::from_millis);
    let counting =
        Counting { repeat: arguments.repeat, interval, no_scale: arguments.no_scale, split };
    let style = match arguments.field_separator {
        Some(separator) => Style::Separated(separator.replace("\\t", "\t")),
        None if arguments.json_output => Style::PerfJson,
        None => Style::Own(context.format),
    };
    setup.stdout_to_stderr = !matches!(style, Style::Own(Format::Text))
        && matches!(arguments.log_fd, None | Some(1))
        && flags::is_stdout(arguments.output.as_deref());
    let out = match arguments.log_fd {
        None | Some(1) => flags::results(arguments.output.as_deref(), arguments.append)?,
        Some(2) => io::BufWriter::new(Box::new(io::stderr()) as Box<_>),
        Some(fd) => flags::results(Some(format!("/dev/fd/{fd}").as_ref()), true)?,
    };
    let mut printer = Printer::new(out, style);
    let (runs, watched) = record::count(&setup, counting, &context.diagnostics, |time, counts| {
        Ok(printer.interval(time, counts)?)
    })?;
    if setup.verbose {
        write_raw(&mut io::stderr(), &runs)?;
    }
    if interval.is_none() {
        printer.totals(&subject(&setup), &runs)?;
    }
    super::outcome(runs.last().map_or(0, |run| run.exit_code), &watched)
}
