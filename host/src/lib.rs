//! The parts of the `ptdec` command: recording, perf.data, symbols, analyses and reports.
//!
//! These modules serve the command, its benchmarks and its fuzz targets, and are not a promised
//! interface. To decode traces in your own program, use `ptdec-pt` and `ptdec-bts`.

#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod debugger;
#[doc(hidden)]
pub mod diagnostics;
#[doc(hidden)]
pub mod event;
#[doc(hidden)]
pub mod image;
#[doc(hidden)]
pub mod machine;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod perfdata;
#[doc(hidden)]
pub mod progress;
#[doc(hidden)]
#[cfg(target_os = "linux")]
pub mod record;
#[doc(hidden)]
pub mod sample;
#[doc(hidden)]
pub mod sys;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod types;
