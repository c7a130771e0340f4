//! Keeps callers that were woken together in one write.
//!
//! An answer or a delivery wakes many callers at once, and their next requests arrive one by one.
//! If the first few had a commit to themselves, the crowd would stay split, at twice the cost. So
//! the link holds a write back, a step at a time, while fewer have come than came last time.

use std::time::Duration;

/// Tokio's timer rounds this up to its next millisecond.
pub const STEP: Duration = Duration::from_micros(500);
pub const MAX_STEPS: usize = 10;
/// A smaller crowd is not waited for.
const MIN_SIZE: usize = 32;

#[derive(Default)]
pub struct Crowd {
    /// How many requests have come since the last write.
    pub arrived: usize,
    /// The same for each of the last two writes, one of which may have left too early.
    earlier: [usize; 2],
}

impl Crowd {
    pub fn is_incomplete(&self) -> bool {
        let size = self.earlier[0].max(self.earlier[1]);
        size >= MIN_SIZE && self.arrived < size
    }

    pub fn written(&mut self) {
        self.earlier = [std::mem::take(&mut self.arrived), self.earlier[0]];
    }
}
