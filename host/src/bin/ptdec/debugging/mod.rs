//! The subcommands for debuggers and shells.

use crate::{Context, Outcome};

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _context: &Context) -> Outcome {
        match self {}
    }
}
