//! The perf record ABI.
