//! Tests of the extension through its public interface.

mod join_properties;
mod sql;
mod window;
