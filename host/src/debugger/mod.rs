//! Walking a trace forward and backward, for GDB.
