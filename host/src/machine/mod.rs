//! Processes, threads and their maps over time.
