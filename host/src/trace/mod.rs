//! PT and BTS data to instruction flow and samples.

pub mod raw;
pub mod recorded;
