//! HORIZON JOIN, ASOF JOIN and fast per-key windows for Apache DataFusion.

mod config;

pub use config::HorizonOptions;
