//! The interactive report.
