//! Tests of the extension through its public interface.

mod sql;
