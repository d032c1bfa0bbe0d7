//! The recent values of one key.

/// A growing sequence that forgets its head. Positions count from the sequence's very start.
pub(super) struct History<T> {
    pub values: Vec<T>,
    /// The position of `values[0]`.
    pub first: u64,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            first: 0,
        }
    }
}

impl<T> History<T> {
    /// Room for this many values is never given back: it costs less than asking for it again.
    const SLACK: usize = 16;

    /// The position after the last value.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + self.values.len() as u64
    }

    #[inline]
    pub fn at(&self, position: u64) -> &T {
        &self.values[(position - self.first) as usize]
    }

    /// Lets go of the values before `position`, once they are enough to pay for moving the rest.
    #[inline]
    pub fn forget_before(&mut self, position: u64) {
        let dead = position.saturating_sub(self.first) as usize;
        if dead == 0 || dead * 4 < self.values.len() {
            return;
        }
        self.values.drain(..dead);
        self.first = position;
        if self.values.capacity() > 4 * self.values.len() + Self::SLACK {
            self.values = self.values.drain(..).collect();
        }
    }

    #[inline]
    pub fn heap(&self) -> usize {
        self.values.capacity() * size_of::<T>()
    }
}
