//! PT and BTS data to instruction flow and samples.

mod any;
pub mod raw;
pub mod recorded;

pub use any::{Trace, Work};
