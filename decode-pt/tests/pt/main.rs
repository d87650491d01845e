//! The decoder against libipt's conformance vectors, hand-written cases and its own encoder.

mod cases;
mod forms;
mod program;
mod properties;
mod support;
mod vectors;
