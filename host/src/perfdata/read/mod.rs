//! Reading the container.
