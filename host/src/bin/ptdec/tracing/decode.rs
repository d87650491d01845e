//! `ptdec decode`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use ptdec::analysis::flow::{Calls, Edges, Summarizer, Summary};
use ptdec::image::Search;
use ptdec::output::Format;
use ptdec::output::trace::{
    self, BlockPrinter, BranchPrinter, CallPrinter, InstructionPrinter, IpPrinter,
};
use ptdec::sample::{Input, Recording};
use ptdec::trace::raw::{DumpFlags, FlowFlags, Images, Opened, Shard, Source, View};
use ptdec::trace::{Trace, Work};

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
    search: Search,
    #[command(flatten)]
    images: Images,
    #[command(flatten)]
    dump: DumpFlags,
    #[command(flatten)]
    flow: FlowFlags,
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
        let trace = self.open(context)?;
        if self.dump.has_unknown_cpu() && (self.show, context.format) == (Show::Insns, Format::Json)
        {
            stdout().write_all(&trace::unknown_cpu())?;
        }
        let work = Work { jobs: self.jobs.count(), shard: self.shard.unwrap_or(Shard::ALL) };
        Showing { trace, work, context }.show(self.show)
    }

    fn open(&self, context: &Context) -> Result<Trace> {
        let diagnostics = &context.diagnostics;
        let source = match Source::open(&self.file, self.dump.range, diagnostics)? {
            Opened::Raw(source) => source,
            Opened::Recording(path, copy) => {
                let name = self.file.display().to_string();
                self.dump.refuse_for_recording(&name)?;
                self.flow.refuse_for_recording(&name)?;
                self.images.refuse_for_recording(&name)?;
                let input = Input { search: self.search.clone(), ..Input::at(path) };
                return Ok(Trace::Recorded(Box::new(Recording::open(&input, diagnostics)?), copy));
            }
        };
        let images = self.images.load(diagnostics)?;
        if let Some(layout) = self.dump.bts {
            return Ok(Trace::Bts { source, images, layout });
        }
        let mut config = self.dump.config(diagnostics);
        self.flow.apply(&mut config)?;
        Ok(Trace::Pt { source, images, config })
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
