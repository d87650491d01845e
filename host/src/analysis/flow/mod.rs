//! Totals, edges and call trees of a decoded trace.
