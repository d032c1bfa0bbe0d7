//! Random joins from the whole grammar, and their answers by brute force.

mod case;
mod cell;
mod clause;
mod clock;
mod key;
mod select;
mod source;
mod table;
mod udaf;

pub use case::{JoinCase, JoinProfile};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).expect("there are choices").clone()
}
