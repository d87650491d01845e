//! Hits by instruction, struct member and cache line.
