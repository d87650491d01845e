//! `ptdec inject`.

use std::path::PathBuf;

use ptdec::output::export::Injection;
use ptdec::sample::{Input, Recording};
use ptdec::trace::recorded::Itrace;

use crate::{Context, Jobs, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    jobs: Jobs,
    /// The new recording; it may be the input, which is then kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// If it has no build ids, add those of this machine's files
    #[arg(short, long, alias = "buildid-all")]
    build_ids: bool,
    /// Put samples in the trace's place: i[N[i|t|ns|us|ms]] instructions, with l[N] last branches
    /// or g[N] call chains; b branches, c calls, r returns [default: ib]
    #[arg(long, help_heading = "Traces", value_name = "LETTERS", num_args = 0..=1)]
    #[arg(require_equals = true, default_missing_value = "ib")]
    itrace: Option<Itrace>,
    /// Keep no other samples than those
    #[arg(long, help_heading = "Traces", requires = "itrace")]
    strip: bool,
}

pub fn run(arguments: &Arguments, Context { diagnostics, .. }: &Context) -> Outcome {
    let Arguments { ref input, jobs, ref output, build_ids, itrace, strip } = *arguments;
    let recording = Recording::open(input, diagnostics)?;
    let injection = Injection { output, build_ids, strip };
    match itrace {
        Some(itrace) => injection.synthesize(recording, itrace, jobs.count(), diagnostics),
        None => injection.copy(&recording, diagnostics),
    }
    .and(Ok(0))
}
