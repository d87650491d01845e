//! Lock waits as text, JSON and CSV.
