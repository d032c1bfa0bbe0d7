//! Tests of the kernels.

mod join;
mod keys;
mod merge;
mod window;
