//! PT and BTS recordings made by stepping the program.

use anyhow::{Result, bail};

use super::{Options, Summary};
use crate::diagnostics::Diagnostics;
use crate::perfdata::write::Destination;

/// Records the command in `options`, whose one event is the emulator's `intel_pt` or `intel_bts`.
pub fn record(_: &Options, _: Destination, _: &Diagnostics) -> Result<Summary> {
    bail!("this build cannot emulate a trace")
}
