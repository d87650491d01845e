//! The subcommands that feed other tools, and the forms of `report` that rest on call stacks.

mod export;
pub mod report;
mod stand_in;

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

/// `itrace`, with the trace's own flow.
fn with_flow(itrace: Itrace) -> Itrace {
    Itrace { flow: true, ..itrace }
}
