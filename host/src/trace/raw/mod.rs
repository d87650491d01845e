//! Raw AUX dumps.
