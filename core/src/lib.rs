//! What ptdec's decoders share. Nothing here allocates or panics.
#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod memory;
pub mod perf;

pub use memory::{Memory, NoMemory, Region, Space};
