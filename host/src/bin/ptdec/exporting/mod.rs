//! The subcommands that feed other tools, and the forms of `report` that rest on call stacks.

mod export;
#[cfg(target_os = "linux")]
pub mod inject;
pub mod report;
mod stand_in;

use anyhow::anyhow;
use ptdec::sample::{Recording, Totals};
use ptdec::trace::recorded::Itrace;

pub use self::stand_in::arguments;
use crate::{Context, Outcome};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn a recording into a page, a flame graph, a timeline, coverage or a table
    Export(Box<export::Export>),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        let Self::Export(command) = self;
        command.run(context).and(Ok(0))
    }
}

/// The error for a replay that gave nothing.
fn nothing_to_show(recording: &Recording, totals: &Totals, is_filtered: bool) -> anyhow::Error {
    let name = &recording.header().name;
    match recording.trace_kind().filter(|_| totals.aux_bytes > 0) {
        Some(_) if is_filtered => anyhow!("nothing in {name} passes the filters"),
        Some(_) => anyhow!("no instruction of the trace in {name} was decoded"),
        None => anyhow!("{}", recording.why_nothing(totals, is_filtered)),
    }
}

/// The error for asking `what` of a recording that has no trace.
fn needs_trace(recording: &Recording, what: &str) -> anyhow::Error {
    anyhow!(
        "{what} needs an Intel PT or BTS trace, and {} holds none\n  \
         to make one, run: ptdec record -e intel_pt//u -- COMMAND (add --emulate without PT)",
        recording.header().name
    )
}

/// `itrace`, with the trace's own flow.
fn with_flow(itrace: Itrace) -> Itrace {
    Itrace { flow: true, ..itrace }
}
