//! `ptdec dump`.

use std::io::stdout;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ptdec::analysis::flow::PacketCounts;
use ptdec::diagnostics::Usage;
use ptdec::output::Format;
use ptdec::output::trace::{PacketPrinter, RecordPrinter, write_counts};
use ptdec::trace::raw::{DumpFlags, Losses, Opened, Source, read_packets, read_records};
use ptdec_bts::Layout;

use crate::{Context, Jobs};

#[derive(clap::Args)]
pub struct Dump {
    /// A raw dump or a perf.data file; - for standard input
    file: PathBuf,
    /// Count the packets of each kind, rather than list them
    #[arg(long)]
    count: bool,
    /// Leave out PAD packets
    #[arg(long)]
    no_pad: bool,
    /// Leave out TSC, TMA, MTC, CYC and CBR packets
    #[arg(long)]
    no_timing: bool,
    /// Count time from 0 until a TSC packet comes
    #[arg(long)]
    relative_time: bool,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    flags: DumpFlags,
}

impl Dump {
    pub fn run(self, context: &Context) -> Result<()> {
        let is_table = self.count || context.format != Format::Csv;
        ensure!(is_table, Usage("packets are no table: use --format json, or --count".into()));
        match (Source::open(&self.file, self.flags.range, &context.diagnostics)?, self.flags.bts) {
            (Opened::Raw(mut source), None) => self.packets(&mut source, context),
            (Opened::Raw(mut source), Some(layout)) => self.records(&mut source, layout, context),
            (Opened::Recording(..), _) => bail!("this is a perf.data file"),
        }
    }

    fn packets(&self, source: &mut Source, context: &Context) -> Result<()> {
        let Context { format, diagnostics } = context;
        let config = self.flags.config(diagnostics);
        if self.count {
            let mut counts = PacketCounts::default();
            let totals = read_packets(source, config, diagnostics, &mut counts)?;
            return Ok(write_counts(&mut stdout(), *format, &totals, &counts.by_kind())?);
        }
        let mut printer = PacketPrinter::new(stdout(), *format, &config);
        (printer.hides_pad, printer.hides_timing) = (self.no_pad, self.no_timing);
        printer.is_time_relative = self.relative_time;
        read_packets(source, config, diagnostics, &mut printer).map(drop)
    }

    fn records(&self, source: &mut Source, layout: Layout, context: &Context) -> Result<()> {
        let mut losses = Losses::new(source, &context.diagnostics);
        let (mut printer, mut records) = (RecordPrinter::new(stdout(), context.format), 0);
        let bytes = read_records(source, layout, &mut losses, |record, _| {
            records += u64::from(record.is_ok());
            if self.count { Ok(()) } else { printer.print(record, layout.record_size()) }
        })?;
        printer.flush()?;
        let totals = losses.finish(bytes, records)?;
        if self.count {
            write_counts(&mut stdout(), context.format, &totals, &[("bts", records)])?;
        }
        Ok(())
    }
}
