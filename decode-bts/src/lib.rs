//! Intel Branch Trace Store.
#![no_std]
