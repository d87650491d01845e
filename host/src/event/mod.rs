//! Event syntax to `perf_event_attr`.
