//! Counts, watched accesses and machine checks as text, JSON and CSV.
