//! `ptdec inject --itrace`.

use std::path::Path;

use anyhow::{Result, ensure};
use ptdec::diagnostics::Usage;
use ptdec::output::export::Injector;
use ptdec::perfdata::write::{Destination, Writer};
use ptdec::sample::Recording;
use ptdec::trace::recorded::Itrace;
use ptdec_core::perf::{Body, Misc};

use super::needs_trace;
use crate::{Context, Jobs};

#[derive(clap::Args)]
#[command(next_help_heading = "Traces")]
pub struct TraceFlags {
    /// Put samples in the trace's place: i[N[i|t|ns|us|ms]] instructions, with l[N] last branches
    /// or g[N] call chains; b branches, c calls, r returns [default: ib]
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "ib")]
    pub itrace: Option<Itrace>,
    /// Keep no other samples than those
    #[arg(long, requires = "itrace")]
    strip: bool,
}

impl TraceFlags {
    /// Writes `recording` with samples for its trace, and shows each other record to `inspect`.
    pub fn write(
        &self,
        mut recording: Recording,
        output: &Path,
        context: &Context,
        inspect: &mut dyn FnMut(&Body<'_>, Misc),
    ) -> Result<Writer> {
        let itrace = self.itrace.unwrap_or_default();
        let refusal =
            "inject cannot store the events of --itrace=p and w; `ptdec script` prints them";
        ensure!(!itrace.power && !itrace.ptwrites, Usage(refusal.into()));
        ensure!(recording.trace_kind().is_some(), needs_trace(&recording, "--itrace"));
        recording.decode_traces(self.itrace, Jobs::default().count());
        let advice = "these --itrace letters make no samples; for AutoFDO, use --itrace=i100usle";
        ensure!(recording.events().iter().any(|event| event.synthesized), Usage(advice.into()));
        let mut injector =
            Injector::new(&recording, self.strip, Destination::open(output)?, inspect)?;
        recording.replay(&context.diagnostics, &mut injector)?;
        let (writer, samples) = injector.finish();
        if samples == 0 {
            let advice = "for a short trace, sample more often, as with --itrace=i1000il";
            context.diagnostics.gap(format!("the trace gave no samples\n  {advice}"));
        }
        Ok(writer)
    }
}
