//! Tests of the extension through its public interface.

mod faults;
mod join_properties;
mod reading;
mod sql;
mod window;
