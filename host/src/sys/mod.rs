//! The system-call layer, and the only place in this crate with `unsafe`.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub mod linux;
mod mapping;

pub use mapping::MappedFile;
