//! What `docs/faults.md` promises, for both operators.

mod feed;
mod interrupted;
mod live;
mod rig;
mod shared;
