//! Reading recordings: `evlist`, `buildid-list`, `report` and `script`.

#[path = "../common/mod.rs"]
mod common;
mod corpus;
