//! Data in, data out: nothing here prints.

pub mod access;
pub mod flow;
pub mod heat;
pub mod profile;
