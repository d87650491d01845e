//! Writing the container.
