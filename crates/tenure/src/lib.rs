//! Tenure owns what a command starts.
