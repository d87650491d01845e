//! Call stacks of a trace, and what is weighed by them.
