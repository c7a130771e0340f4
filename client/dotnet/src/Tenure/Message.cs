using Tenure.Http;

namespace Tenure;

/// <summary>A leased record, which is to be settled once.</summary>
/// <remarks>
/// Each method returns when the cluster has committed it, and throws <see cref="LeaseLostException"/> if the lease
/// has lapsed or the message was settled before. The blocking forms are safe under a
/// <see cref="SynchronizationContext"/>.
/// </remarks>
public sealed class Message : StoredRecord
{
    private const double MinLeaseSeconds = 0.1;

    private readonly SettlementQueue _settlements;

    internal Message(RecordReply reply, SettlementQueue settlements) : base(reply)
    {
        _settlements = settlements;
        Attempts = reply.Attempts;
        Token = reply.Token;
        LeaseSeconds = reply.Lease;
    }

    /// <summary>1 on first delivery, and one more after each retry or lapsed lease.</summary>
    public int Attempts { get; }

    internal string Token { get; }

    internal double LeaseSeconds { get; }

    /// <summary>What renews the lease, if the message came from a consumer.</summary>
    internal HeldMessages? Holder { get; set; }

    /// <summary>Marks the work as done. The group never delivers the record again.</summary>
    public Task CompleteAsync(CancellationToken cancellationToken = default) =>
        SettleAsync(new(this, Verb.Complete), cancellationToken);

    /// <summary>Makes the record Ready at once, or a dead letter if this was its last attempt.</summary>
    public Task RetryAsync(string? reason = null, CancellationToken cancellationToken = default) =>
        SettleAsync(new(this, Verb.Retry, Reason: reason), cancellationToken);

    /// <summary>Makes the record Ready after the delay, or a dead letter if this was its last attempt.</summary>
    public Task RetryAfterAsync(TimeSpan delay, string? reason = null, CancellationToken cancellationToken = default) =>
        SettleAsync(new(this, Verb.RetryAfter, delay.TotalSeconds, reason), cancellationToken);

    /// <summary>Makes the record a dead letter at once.</summary>
    public Task FailAsync(string? reason = null, CancellationToken cancellationToken = default) =>
        SettleAsync(new(this, Verb.Fail, Reason: reason), cancellationToken);

    /// <summary>Makes the record Ready, now or after the delay, and gives the attempt back.</summary>
    public Task ReleaseAsync(TimeSpan delay = default, CancellationToken cancellationToken = default) =>
        SettleAsync(new(this, Verb.Release, delay.TotalSeconds), cancellationToken);

    /// <summary>Makes the lease end that long from now. The message stays unsettled.</summary>
    public Task ExtendAsync(TimeSpan duration, CancellationToken cancellationToken = default)
    {
        var extension = new Settlement(this, Verb.Extend, Math.Max(duration.TotalSeconds, MinLeaseSeconds));
        return Holder?.ExtendAsync(extension, cancellationToken)
            ?? _settlements.SettleAsync(extension, cancellationToken);
    }

    /// <inheritdoc cref="CompleteAsync"/>
    public void Complete() => CompleteAsync().GetAwaiter().GetResult();

    /// <inheritdoc cref="RetryAsync"/>
    public void Retry(string? reason = null) => RetryAsync(reason).GetAwaiter().GetResult();

    /// <inheritdoc cref="RetryAfterAsync"/>
    public void RetryAfter(TimeSpan delay, string? reason = null) =>
        RetryAfterAsync(delay, reason).GetAwaiter().GetResult();

    /// <inheritdoc cref="FailAsync"/>
    public void Fail(string? reason = null) => FailAsync(reason).GetAwaiter().GetResult();

    /// <inheritdoc cref="ReleaseAsync"/>
    public void Release(TimeSpan delay = default) => ReleaseAsync(delay).GetAwaiter().GetResult();

    /// <inheritdoc cref="ExtendAsync"/>
    public void Extend(TimeSpan duration) => ExtendAsync(duration).GetAwaiter().GetResult();

    private async Task SettleAsync(Settlement settlement, CancellationToken cancellationToken)
    {
        try
        {
            await _settlements.SettleAsync(settlement, cancellationToken).ConfigureAwait(false);
            Holder?.Remove([this]);
        }
        catch (TenureException error) when (error is not InvalidArgumentException)
        {
            // The lease is left to lapse. After a mistake or a cancellation it is kept, for another settlement.
            Holder?.Remove([this]);
            throw;
        }
    }
}
