//! The subcommands that feed other tools.

use crate::{Context, Outcome};

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _context: &Context) -> Outcome {
        match self {}
    }
}

/// The command line, as ptdec's own parser should see it.
pub fn arguments() -> Vec<std::ffi::OsString> {
    std::env::args_os().collect()
}
