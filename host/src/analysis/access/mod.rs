//! Who touched a watched variable.
