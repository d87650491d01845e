//! What every source of data becomes.
