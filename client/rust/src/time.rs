//! Times and durations, to and from the protocol's milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// Rounds up, so that a short duration does not become 0, which means "none".
pub fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

pub fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// Rounds down, as the nodes do. A time before 1970 gives 0.
pub fn unix_millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}

/// The instant that lies this far ahead. `Duration::MAX` is as good as never.
pub fn after(duration: Duration) -> Instant {
    const DECADE: Duration = Duration::from_secs(3650 * 86_400);
    Instant::now() + duration.min(DECADE)
}
