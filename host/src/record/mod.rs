//! Counting and recording through `perf_event_open`.
//!
//! [`record`] and [`count`] take options and give a summary. They print nothing but diagnostics.

mod attrs;
pub mod auxtrace;
mod capture;
mod command;
mod counting;
pub mod describe;
pub mod doctor;
#[cfg_attr(not(target_arch = "x86_64"), path = "emulate/elsewhere.rs")]
pub mod emulate;
mod filter;
pub mod locks;
mod open;
mod options;
mod recording;
pub mod refusal;
mod session;
pub mod synthesize;
mod target;
mod watch;

pub use command::find_program;
pub use counting::{Counting, Split, count, default_counters};
pub use filter::address_filter;
pub use open::open_with_fallbacks;
pub use options::{CallGraph, Options, Rate, Scope, Setup};
pub use recording::{Summary, record};
pub use watch::{Kernel, Watched};
