//! The `ptdec` command: parses flags, runs one subcommand and turns its outcome into an exit code.

#![allow(dead_code)]
mod debugging;
mod exporting;
mod layout;
mod locks;
mod reading;
#[cfg(target_os = "linux")]
mod recording;
mod tracing;

use std::io;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use ptdec::diagnostics::{self, Diagnostics, Usage};
use ptdec::output::Format;

/// Shows what a program really did
#[derive(Parser)]
#[command(name = "ptdec", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The form of the results
    #[arg(long, global = true, value_enum, default_value_t, display_order = 900)]
    format: Format,
    /// Exit with 3 on any gap too: overflow, missing code, lost records
    #[arg(long, global = true, display_order = 901)]
    strict: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Tracing(tracing::Command),
    #[command(flatten)]
    Reading(reading::Command),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Recording(recording::Command),
    #[command(flatten)]
    Layout(layout::Command),
    #[command(flatten)]
    Locks(locks::Command),
    #[command(flatten)]
    Exporting(exporting::Command),
    #[command(flatten)]
    Debugging(debugging::Command),
}

/// The `-j` flag. It is not global because perf's `record` and `stat` give `-j` other meanings.
#[derive(clap::Args, Clone, Copy, Default)]
struct Jobs {
    /// Threads to use; never changes the output [default: all cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Jobs {
    fn count(self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

/// What every subcommand is given.
struct Context {
    format: Format,
    diagnostics: Diagnostics,
}

/// The exit code of a command that ptdec ran, or 0.
type Outcome = anyhow::Result<u8>;

fn main() -> ExitCode {
    let cli = Cli::parse_from(exporting::arguments());
    let context = Context { format: cli.format, diagnostics: Diagnostics::default() };
    let outcome = match cli.command {
        Command::Tracing(command) => command.run(&context),
        Command::Reading(command) => command.run(&context),
        #[cfg(target_os = "linux")]
        Command::Recording(command) => command.run(&context),
        Command::Layout(command) => command.run(&context),
        Command::Locks(command) => command.run(&context),
        Command::Exporting(command) => command.run(&context),
        Command::Debugging(command) => command.run(&context),
    };
    context.diagnostics.finish();
    ExitCode::from(match outcome {
        Ok(0) => context.diagnostics.exit_code(cli.strict),
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            diagnostics::print("error", format_args!("{error:#}"));
            if error.is::<Usage>() { 2 } else { 1 }
        }
    })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
