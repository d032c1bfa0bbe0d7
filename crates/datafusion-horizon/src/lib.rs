//! HORIZON JOIN, ASOF JOIN and fast per-key windows for Apache DataFusion.

mod config;
mod copy;
mod session;

pub use config::HorizonOptions;
pub use session::{HorizonBuilderExt, HorizonExt};
