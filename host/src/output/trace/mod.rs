//! Packets and instruction flow as text, JSON and CSV.
