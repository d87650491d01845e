//! Intel Processor Trace.
#![no_std]
