//! The programs that are part of the test binary, because they need a crate.

pub mod parked;
mod rounds;
