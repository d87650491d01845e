//! A progress bar for long readings.

use std::io::{IsTerminal, stderr, stdout};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::Sink;

/// Work that ends sooner than this shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);

/// Shows how many bytes have been used, on a terminal that the results are not streaming to.
pub struct Progress {
    total: u64,
    /// `None` if there will be no bar.
    start: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Progress {
    /// For `total` bytes on their way to `sink`; 0 if that is not known.
    pub fn new(total: u64, sink: &dyn Sink) -> Self {
        let is_wanted =
            total > 0 && stderr().is_terminal() && !(sink.prints() && stdout().is_terminal());
        Self { total, start: is_wanted.then(Instant::now), bar: None }
    }

    /// So many bytes have been used.
    pub fn set(&mut self, position: u64) {
        if self.start.is_some_and(|start| start.elapsed() > PATIENCE) {
            let style =
                ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
            let new = || {
                ProgressBar::new(self.total)
                    .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            };
            self.bar.get_or_insert_with(new).set_position(position);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
