//! The files in `conf/`, against the tools that read them.
