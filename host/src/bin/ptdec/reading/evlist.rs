//! `ptdec evlist`.

use anyhow::Result;
use ptdec::output::recording::{self as output, EventStyle, Text};
use ptdec::sample::{Input, Recording};

use crate::Context;

#[derive(clap::Args)]
pub struct Evlist {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    style: EventStyle,
}

impl Evlist {
    pub fn run(self, context: &Context) -> Result<()> {
        let recording = Recording::open(&self.input, &context.diagnostics)?;
        let mut text = Text::default();
        output::events(recording.events(), self.style, context.format, &mut text);
        Ok(text.flush(&mut std::io::stdout())?)
    }
}
