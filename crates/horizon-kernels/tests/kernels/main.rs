//! Tests of the kernels.

mod window;
