//! Divides a consumer's free room among the shards of its stream.
//!
//! A shard grants records only against credit, which is stated as totals since the consumer
//! attached. Free room goes to the shards that say they have work, in turns, so that none starves
//! even with room for one message. If none has work, one gets it all, to save a round trip when
//! work comes. Idle credit is taken back only when another shard has work and no credit.

/// A consumer's credit with one shard, on the present link.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Credit {
    pub attached: bool,
    /// `None` until the shard's first notice.
    pub has_work: Option<bool>,
    pub record_limit: u64,
    pub byte_limit: u64,
    records_received: u64,
    bytes_received: u64,
}

impl Credit {
    pub fn spend(&mut self, records: u64, bytes: u64) {
        self.records_received += records;
        self.bytes_received += bytes;
        // A grant may have crossed a recall.
        self.record_limit = self.record_limit.max(self.records_received);
    }

    fn unspent(&self) -> u64 {
        self.record_limit - self.records_received
    }

    fn is_starved(&self) -> bool {
        self.has_work == Some(true) && self.unspent() == 0
    }
}

/// Shares out the room for so many more records and bytes. `turn` is the shard to serve first.
pub fn distribute(credits: &mut [Credit], turn: &mut usize, records: u64, bytes: u64) {
    let count = credits.len();
    let free = |all: &[Credit]| records.saturating_sub(all.iter().map(Credit::unspent).sum());
    if free(credits) == 0 && credits.iter().any(Credit::is_starved) {
        for idle in credits.iter_mut().filter(|credit| credit.has_work == Some(false)) {
            idle.record_limit = idle.records_received;
        }
    }
    let mut free = free(credits);
    let mut takers = credits.iter().filter(|credit| credit.has_work == Some(true)).count() as u64;
    if takers == 0 && credits[*turn].attached {
        credits[*turn].record_limit += free;
    }
    for index in (*turn..count).chain(0..*turn) {
        let credit = &mut credits[index];
        if credit.has_work == Some(true) && free > 0 {
            let share = free.div_ceil(takers);
            credit.record_limit += share;
            (free, takers, *turn) = (free - share, takers - 1, (index + 1) % count);
        }
        // Topped up only once half is spent, or each delivery would call for a frame in return.
        let byte_share = bytes / count as u64;
        if credit.attached && credit.byte_limit <= credit.bytes_received + byte_share / 2 {
            credit.byte_limit = credit.bytes_received + byte_share;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shards(has_work: [bool; 3]) -> [Credit; 3] {
        has_work.map(|work| Credit { attached: true, has_work: Some(work), ..Credit::default() })
    }

    #[test]
    fn room_for_one_goes_round_the_shards_that_have_work() {
        let (mut credits, mut turn) = (shards([true, false, true]), 0);
        for expected in [[1, 0, 0], [0, 0, 1], [1, 0, 0]] {
            distribute(&mut credits, &mut turn, 1, 1000);
            assert_eq!(credits.map(|credit| credit.unspent()), expected);
            credits.iter_mut().for_each(|credit| credit.spend(credit.unspent(), 1));
        }
    }

    #[test]
    fn idle_credit_moves_to_a_shard_that_gains_work() {
        let (mut credits, mut turn) = (shards([false; 3]), 0);
        distribute(&mut credits, &mut turn, 8, 1000);
        assert_eq!(credits.map(|credit| credit.unspent()), [8, 0, 0]);
        credits[1].has_work = Some(true);
        distribute(&mut credits, &mut turn, 8, 1000);
        assert_eq!(credits.map(|credit| credit.unspent()), [0, 8, 0]);
    }
}
