//! Tells a waiting user how far the emulation has come.

use std::time::Instant;

use indicatif::ProgressBar;

use super::tracer::Totals;
use crate::words::grouped;

/// A line on standard error that appears after a second, and only on a terminal.
pub struct Progress {
    line: ProgressBar,
    start: Instant,
}

impl Progress {
    pub fn start() -> Self {
        Self { line: ProgressBar::new_spinner(), start: Instant::now() }
    }

    pub fn show(&self, totals: Totals) {
        if self.start.elapsed().as_secs() >= 1 {
            self.line.set_message(format!(
                "emulating: {}; Ctrl-C keeps the trace so far",
                self.so_far(totals)
            ));
        }
    }

    /// Clears the line, and gives the last word.
    pub fn finish(self, totals: Totals) -> String {
        self.line.finish_and_clear();
        format!(
            "emulated {}, {} of them by single steps",
            self.so_far(totals),
            grouped(totals.steps)
        )
    }

    fn so_far(&self, totals: Totals) -> String {
        format!(
            "{} instructions in {:.2} s",
            grouped(totals.instructions),
            self.start.elapsed().as_secs_f64()
        )
    }
}
