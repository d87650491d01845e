//! `ptdec export`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ptdec::analysis::stacks::{CallProfile, Collector, Coverage, Sources, Survey, Timeline};
use ptdec::diagnostics::{Diagnostics, Usage};
use ptdec::output::export::{self as output, Perfetto, Target};
use ptdec::sample::{Filter, Input, Recording};
use ptdec::trace::raw::Shard;
use ptdec::trace::recorded::Itrace;

use super::{needs_trace, nothing_to_show, with_flow};
use crate::{Context, Jobs};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum To {
    /// One page that needs no network: flame graph, functions, source, structs, locks, losses
    Html,
    /// A timeline of each thread's calls, lock waits, watch hits and gaps, for ui.perfetto.dev
    Perfetto,
    /// A flame graph as SVG
    Flamegraph,
    /// One line for each stack, with its weight
    Folded,
    /// A profile for `go tool pprof`
    Pprof,
    /// A trace's exact line and branch coverage, for genhtml
    Lcov,
    /// A table of samples and branches, for DuckDB or Spark
    Parquet,
}

#[derive(clap::Args)]
pub struct Export {
    /// The format
    #[arg(long, value_name = "FORMAT")]
    to: To,
    /// The file to write; it is replaced only when the new one is whole
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The event of a flamegraph, folded or pprof export, or `trace` [default: the first; all for pprof]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// Decode only part I of N of the trace, counted from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Use only the stored samples, and leave the trace undecoded
    #[arg(long, conflicts_with = "shard")]
    no_itrace: bool,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    filter: Filter,
}

struct Job<'a> {
    flags: &'a Export,
    recording: Recording,
    filter: Filter,
    diagnostics: &'a Diagnostics,
}

impl Export {
    pub fn run(self, context: &Context) -> Result<()> {
        self.check()?;
        let mut recording = Recording::open(&self.input, &context.diagnostics)?;
        let has_trace = recording.trace_kind().is_some();
        ensure!(has_trace || self.to != To::Lcov, needs_trace(&recording, "--to lcov"));
        ensure!(has_trace || self.shard.is_none(), needs_trace(&recording, "--shard"));
        let itrace = with_flow(Itrace { shard: self.shard, ..Itrace::default() });
        recording.decode_traces((!self.no_itrace).then_some(itrace), self.jobs.count());
        let filter = self.filter.clone().resolved(recording.header())?;
        let job = Job { flags: &self, recording, filter, diagnostics: &context.diagnostics };

        let is_binary = matches!(self.to, To::Perfetto | To::Pprof | To::Parquet);
        let mut out = Target::open(&self.output, is_binary)?;
        match self.to {
            To::Html => job.page(&mut out),
            To::Perfetto => job.timeline(&mut out),
            To::Flamegraph | To::Folded => job.stacks(&mut out),
            To::Pprof => job.pprof(&mut out),
            To::Lcov => job.coverage(&mut out),
            To::Parquet => job.table(&mut out),
        }?;
        out.publish()
    }

    fn check(&self) -> Result<()> {
        let paths = [self.input.path(), &self.output].map(|path| path.canonicalize().ok());
        let problem = match self.to {
            _ if paths[0].is_some() && paths[0] == paths[1] => "-o names the recording itself",
            To::Html | To::Perfetto | To::Lcov | To::Parquet if self.event.is_some() => {
                "--event is for --to flamegraph, folded and pprof"
            }
            To::Perfetto if self.filter.chooses_code() => {
                "a timeline shows all code; choose a part with --time, --tid or --comms"
            }
            To::Lcov if !self.filter.symbols.is_empty() => {
                "coverage is of whole binaries; choose them with --dsos"
            }
            To::Lcov if self.no_itrace => "coverage comes from the trace, so drop --no-itrace",
            _ => return Ok(()),
        };
        bail!(Usage(problem.into()))
    }
}

impl Job<'_> {
    /// An empty shard is a part like any other; anything else that is empty is an error.
    fn expect(&self, has_any: bool, totals: &ptdec::sample::Totals) -> Result<()> {
        let error = || nothing_to_show(&self.recording, totals, self.filter.is_set());
        if has_any || self.flags.shard.is_some() { Ok(()) } else { Err(error()) }
    }

    fn profile(&self, with_hits: bool) -> Result<CallProfile> {
        let mut collector = Collector::new(&self.recording, self.filter.clone(), with_hits);
        let replayed = self.recording.replay(self.diagnostics, &mut collector)?;
        let profile = collector.finish(self.diagnostics);
        self.expect(!profile.views.is_empty(), &replayed.totals).and(Ok(profile))
    }

    fn stacks(&self, out: &mut Target) -> Result<()> {
        let mut profile = self.profile(false)?;
        let mut view = profile.take_view(self.flags.event.as_deref())?;
        if self.flags.event.is_none() && !profile.views.is_empty() {
            let (name, others) = (&view.name, profile.view_names());
            self.diagnostics.note(format!("this shows {name}; --event chooses among {others}"));
        }
        view.tree = view.tree.by_name(&profile.functions);
        if self.flags.to == To::Folded {
            return Ok(output::folded(&view.tree, &profile.functions, out)?);
        }
        let title = format!("{}: {}", self.recording.header().name, view.name);
        Ok(output::flamegraph(&view, &profile.functions, &title, out)?)
    }

    fn pprof(&self, out: &mut Target) -> Result<()> {
        let mut profile = self.profile(false)?;
        if self.flags.event.is_some() || profile.views.is_empty() {
            profile.views = vec![profile.take_view(self.flags.event.as_deref())?];
        }
        Ok(output::pprof(&profile, out)?)
    }

    fn coverage(&self, out: &mut Target) -> Result<()> {
        let views = self.profile(true)?.views.into_iter();
        let hits = views.filter(|view| view.is_trace).map(|view| view.hits).next();
        let coverage = Coverage::new(&hits.unwrap_or_default(), &self.filter.dsos);
        for path in &coverage.without_lines {
            self.diagnostics.note(format!("{path} has no line tables, and is left out"));
        }
        ensure!(
            !coverage.files.is_empty() || self.flags.shard.is_some(),
            "no traced code has source lines\n  build it with -g; \
             a system library counts only if --dsos names it"
        );
        Ok(output::lcov(&coverage, out)?)
    }

    fn timeline(&self, out: &mut Target) -> Result<()> {
        let canvas = Perfetto::new(out.scratch()?);
        let mut timeline = Timeline::new(canvas, &self.recording, self.filter.clone());
        let mut replayed = self.recording.replay(self.diagnostics, &mut timeline)?;
        let perfetto = timeline.finish(&mut replayed.machine, self.diagnostics)?;
        self.expect(!perfetto.is_empty(), &replayed.totals)?;
        Ok(perfetto.finish(out)?)
    }

    fn page(&self, out: &mut Target) -> Result<()> {
        let survey = Survey::take(&self.recording, self.filter.clone(), None, self.diagnostics)?;
        let has_any = !survey.profile.views.is_empty() || survey.locks.is_some();
        self.expect(has_any, &survey.replayed.totals)?;
        let sources = &mut Sources::new(self.flags.input.search.clone());
        Ok(output::html((self.recording.header(), &survey), sources, self.diagnostics, out)?)
    }

    #[cfg(feature = "parquet")]
    fn table(&self, out: &mut Target) -> Result<()> {
        let is_bts = self.recording.trace_kind() == Some(ptdec::trace::recorded::Kind::Bts);
        let mut table = output::Parquet::new(out, self.filter.clone(), is_bts)?;
        let replayed = self.recording.replay(self.diagnostics, &mut table)?;
        self.expect(table.finish()? > 0, &replayed.totals)
    }

    #[cfg(not(feature = "parquet"))]
    fn table(&self, _: &mut Target) -> Result<()> {
        bail!(Usage("this ptdec was built without the cargo feature `parquet`".into()))
    }
}
