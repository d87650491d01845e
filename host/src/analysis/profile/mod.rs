//! Histograms and call graphs of samples.
