//! Small versions of the siege.
