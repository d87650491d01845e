//! A recording as text, JSON and CSV.
