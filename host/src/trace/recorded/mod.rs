//! The traces inside a recording.
