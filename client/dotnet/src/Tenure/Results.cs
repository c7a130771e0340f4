namespace Tenure;

/// <summary>Where a record is stored.</summary>
/// <param name="Shard">The shard that holds it.</param>
/// <param name="Offset">Its offset on that shard.</param>
/// <param name="Duplicate">Whether its id was stored before, at this place.</param>
public readonly record struct Receipt(int Shard, long Offset, bool Duplicate);

/// <summary>What became of one record in a publish that failed. Exactly one of the two is null.</summary>
/// <param name="Receipt">Where it is stored.</param>
/// <param name="Error">Why it has no receipt.</param>
public readonly record struct PublishResult(Receipt? Receipt, TenureException? Error);

/// <summary>A group's records by state, over all shards.</summary>
/// <param name="Published">The sum of the other six.</param>
/// <param name="Ready">Those that can be leased now.</param>
/// <param name="Delayed">Those that are not due yet.</param>
/// <param name="Inflight">Those that are leased.</param>
/// <param name="Completed">Those that are done.</param>
/// <param name="Dead">The dead letters.</param>
/// <param name="Discarded">Those that expired, or were cancelled, purged or discarded.</param>
public sealed record Ledger(
    long Published, long Ready, long Delayed, long Inflight, long Completed, long Dead, long Discarded);

/// <summary>Where a record stands in one group.</summary>
public enum RecordState
{
    /// <summary>A newer server named a state that this client does not know.</summary>
    Unknown,

    /// <summary>It can be leased now.</summary>
    Ready,

    /// <summary>It is not due yet.</summary>
    Delayed,

    /// <summary>It is leased.</summary>
    Inflight,

    /// <summary>It is a dead letter.</summary>
    Dead,

    /// <summary>The group is done with it.</summary>
    Acked,
}
