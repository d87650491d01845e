//! `ptdec decode`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use ptdec::analysis::flow::{Calls, Edges, Summarizer, Summary};
use ptdec::output::Format;
use ptdec::output::trace::{
    self, BlockPrinter, BranchPrinter, CallPrinter, InstructionPrinter, IpPrinter,
};
use ptdec::trace::{Shard, Trace, View, Work};

use super::flags::TraceFlags;
use crate::{Context, Jobs};

#[derive(clap::Args)]
pub struct Decode {
    /// A raw dump or a perf.data file; - for standard input
    file: PathBuf,
    /// What to show
    #[arg(long, value_enum, value_name = "WHAT", default_value_t)]
    show: Show,
    /// Decode only part I of N, counted from 1; the parts add up to the whole
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    trace: TraceFlags,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Show {
    /// Totals, gaps and the hottest functions
    #[default]
    Summary,
    /// The address of each instruction
    Ips,
    /// Each instruction with its symbol and disassembly, and the events between them
    Insns,
    /// Each stretch of instructions up to a branch: first address, last address, count
    Blocks,
    /// Each taken branch
    Branches,
    /// How often each branch was taken: from, to, count
    Edges,
    /// Each call, indented by its depth
    Calls,
}

impl Decode {
    pub fn run(self, context: &Context) -> Result<()> {
        let trace = self.trace.open(&self.file, context)?;
        if self.trace.dump.has_unknown_cpu()
            && (self.show, context.format) == (Show::Insns, Format::Json)
        {
            stdout().write_all(&trace::unknown_cpu())?;
        }
        let work = Work { jobs: self.jobs.count(), shard: self.shard.unwrap_or(Shard::ALL) };
        Showing { trace, work, context }.show(self.show)
    }
}

pub struct Showing<'a> {
    pub trace: Trace,
    pub work: Work,
    pub context: &'a Context,
}

impl Showing<'_> {
    pub fn show(mut self, show: Show) -> Result<()> {
        match show {
            Show::Summary => self.summary(),
            Show::Ips => self.print(IpPrinter::HEADING, IpPrinter::new),
            Show::Insns => self.print(InstructionPrinter::HEADING, InstructionPrinter::new),
            Show::Blocks => self.print(BlockPrinter::HEADING, BlockPrinter::new),
            Show::Branches => self.print(BranchPrinter::HEADING, BranchPrinter::new),
            Show::Edges => self.edges(),
            Show::Calls => self.print(CallPrinter::HEADING, |to| Calls::new(CallPrinter::new(to))),
        }
    }

    fn summary(&mut self) -> Result<()> {
        let (mut summary, Context { format, diagnostics }) = (Summary::default(), self.context);
        let totals = self.trace.decode(self.work, diagnostics, Summarizer::default, |part| {
            summary.add(part);
            Ok(())
        })?;
        let has_instructions = self.trace.has_instructions();
        Ok(trace::write_summary(&mut stdout(), *format, (&totals, &summary), has_instructions)?)
    }

    fn edges(&mut self) -> Result<()> {
        let (mut edges, Context { format, diagnostics }) = (Edges::default(), self.context);
        self.trace.decode(self.work, diagnostics, Edges::default, |part| {
            edges.add(part);
            Ok(())
        })?;
        Ok(trace::write_edges(&mut stdout(), *format, &edges)?)
    }

    fn print<V: View<Part = Vec<u8>>>(
        &mut self,
        heading: &str,
        new: fn(Format) -> V,
    ) -> Result<()> {
        let Context { format, diagnostics } = self.context;
        if *format == Format::Csv {
            writeln!(stdout(), "{heading}")?;
        }
        let write = |text: Vec<u8>| Ok(stdout().write_all(&text)?);
        self.trace.decode(self.work, diagnostics, || new(*format), write).map(drop)
    }
}
