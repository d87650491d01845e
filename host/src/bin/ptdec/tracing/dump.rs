//! `ptdec dump`.

use std::io::stdout;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ptdec::analysis::flow::PacketCounts;
use ptdec::diagnostics::Usage;
use ptdec::output::Format;
use ptdec::output::recording::write_ring_heading;
use ptdec::output::trace::{PacketPrinter, RecordPrinter, write_counts};
use ptdec::sample::{Input, Recording};
use ptdec::trace::raw::{DumpFlags, Losses, Opened, Source, Totals, read_packets, read_records};
use ptdec::trace::recorded::{Kind, Traces};
use ptdec_bts::Layout;
use ptdec_pt::Config;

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
        let diagnostics = &context.diagnostics;
        let mut counts = Counts::default();
        match Source::open(&self.file, self.flags.range, diagnostics)? {
            Opened::Raw(mut source) => match self.flags.bts {
                None => {
                    self.packets(&mut source, self.flags.config(diagnostics), &mut counts, context)?
                }
                Some(layout) => self.records(&mut source, layout, &mut counts, context)?,
            },
            Opened::Recording(path, _copy) => {
                self.recording(&Input::at(path), &mut counts, context)?
            }
        }
        if self.count {
            let kinds = counts
                .records
                .map_or_else(|| counts.packets.by_kind(), |count| vec![("bts", count)]);
            write_counts(&mut stdout(), context.format, &counts.totals, &kinds)?;
        }
        Ok(())
    }

    fn recording(&self, input: &Input, counts: &mut Counts, context: &Context) -> Result<()> {
        let (name, diagnostics) = (self.file.display().to_string(), &context.diagnostics);
        self.flags.refuse_for_recording(&name)?;
        let traces = Traces::of(&Recording::open(input, diagnostics)?, diagnostics)?;
        ensure!(
            !traces.rings.is_empty(),
            "{name} was recorded with a trace event, but holds no trace"
        );
        for ring in &traces.rings {
            if !self.count && traces.rings.len() > 1 {
                write_ring_heading(ring, context.format, &mut stdout())?;
            }
            for mut source in traces.sources(&name, ring, diagnostics) {
                match traces.settings.kind {
                    Kind::Pt => {
                        self.packets(&mut source, traces.settings.config, counts, context)?
                    }
                    Kind::Bts => self.records(&mut source, Layout::Bits64, counts, context)?,
                }
            }
        }
        Ok(())
    }

    fn packets(
        &self,
        source: &mut Source,
        config: Config,
        counts: &mut Counts,
        context: &Context,
    ) -> Result<()> {
        let Context { format, diagnostics } = context;
        if self.count {
            counts.totals += read_packets(source, config, diagnostics, &mut counts.packets)?;
            return Ok(());
        }
        let mut printer = PacketPrinter::new(stdout(), *format, &config);
        (printer.hides_pad, printer.hides_timing) = (self.no_pad, self.no_timing);
        printer.is_time_relative = self.relative_time;
        read_packets(source, config, diagnostics, &mut printer).map(drop)
    }

    fn records(
        &self,
        source: &mut Source,
        layout: Layout,
        counts: &mut Counts,
        context: &Context,
    ) -> Result<()> {
        let mut losses = Losses::new(source, &context.diagnostics);
        let (mut printer, mut records) = (RecordPrinter::new(stdout(), context.format), 0);
        let bytes = read_records(source, layout, &mut losses, |record, _| {
            records += u64::from(record.is_ok());
            if self.count { Ok(()) } else { printer.print(record, layout.record_size()) }
        })?;
        printer.flush()?;
        counts.totals += losses.finish(bytes, records)?;
        *counts.records.get_or_insert(0) += records;
        Ok(())
    }
}

/// What `--count` adds up over a recording's rings.
#[derive(Default)]
struct Counts {
    totals: Totals,
    packets: PacketCounts,
    /// For BTS.
    records: Option<u64>,
}
