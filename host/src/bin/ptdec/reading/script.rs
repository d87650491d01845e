//! `ptdec script`.

use anyhow::{Result, ensure};
use ptdec::diagnostics::Usage;
use ptdec::output::Format;
use ptdec::output::recording::script::{Script, ScriptStyle, Selection};
use ptdec::sample::{Filter, Input, Recording};

use super::Description;
use crate::Context;

#[derive(clap::Args)]
pub struct ScriptCommand {
    #[command(flatten)]
    input: Input,
    /// The fields of a line: a,b replaces them and +a,-b edits them; hw:, sw:, trace: or synth: in front limits that to one kind of event
    #[arg(short = 'F', long, value_name = "FIELD,...", allow_hyphen_values = true)]
    fields: Vec<String>,
    #[command(flatten)]
    style: ScriptStyle,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    description: Description,
}

impl ScriptCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let Context { format, diagnostics } = context;
        ensure!(*format != Format::Csv, Usage("samples are not a table; use --format json".into()));
        let mut selection = Selection::default();
        self.fields.iter().try_for_each(|text| selection.add(text))?;
        let recording = Recording::open(&self.input, diagnostics)?;
        if self.description.run(&recording, context)? {
            return Ok(());
        }
        let (events, filter) = (recording.events(), self.filter.resolved(recording.header())?);
        let (is_filtered, out) = (filter.is_set(), &mut std::io::stdout().lock());
        let script = Script::new(events, selection.resolve(events)?, self.style, *format, out);
        let mut script = script.filtered(filter).live(recording.reader().is_stream());
        let replayed = recording.replay(diagnostics, &mut script)?;
        if !script.finish()? {
            let why = recording.why_nothing(&replayed.totals, is_filtered);
            diagnostics.note(format!("there is nothing to print: {why}"));
        }
        Ok(())
    }
}
