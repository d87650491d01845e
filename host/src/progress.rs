//! A progress bar for long work, on a terminal only.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);

/// Shows how many bytes are done. The bar goes away when this is dropped.
pub struct Progress {
    total: Option<u64>,
    /// When to show the bar; `None` for never.
    due: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Progress {
    /// With `prints`, results are written as the work goes on, and a bar would get in their way
    /// if they go to the terminal too.
    pub fn new(total: Option<u64>, prints: bool) -> Self {
        let is_shown =
            std::io::stderr().is_terminal() && !(prints && std::io::stdout().is_terminal());
        Self { total, due: is_shown.then(|| Instant::now() + DELAY), bar: None }
    }

    pub fn set(&mut self, done: u64) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            self.bar.get_or_insert_with(|| bar(self.total)).set_position(done);
        }
    }
}

fn bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar()))
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
