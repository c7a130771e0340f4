using Tenure.Http;

namespace Tenure;

/// <summary>The unsettled messages of one consumer, and the renewal of their leases.</summary>
/// <remarks>
/// A message is held from its poll until it is settled or its lease is lost, first in the buffer and then in the
/// user's hands. Its lease is renewed whenever only two thirds of its length are left, so a longer extension by the
/// user just puts the next renewal off. Renewals and extensions are both queued under the lock, and thus reach the
/// cluster in the order in which they changed <see cref="Hold.LeaseEnd"/>.
/// </remarks>
internal sealed class HeldMessages
{
    private const long MaxBytes = 64 << 20;

    private readonly SettlementQueue _settlements;
    private readonly int _prefetch;
    private readonly double _maxHoldSeconds;
    private readonly Lock _lock = new();
    private readonly Dictionary<Message, Hold> _holds = [];
    private readonly LinkedList<Message> _buffer = [];
    private long _bytes;
    private double _shortestLeaseSeconds = double.PositiveInfinity;
    private bool _hasEnded;
    private Exception? _failure;
    private TaskCompletionSource? _changed;
    private TaskCompletionSource _leaseShortened = new(TaskCreationOptions.RunContinuationsAsynchronously);

    public HeldMessages(SettlementQueue settlements, ConsumeOptions options)
    {
        _settlements = settlements;
        _maxHoldSeconds = Deadline.Seconds(options.MaxHold, "MaxHold");
        _prefetch = options.Prefetch > 0
            ? options.Prefetch
            : throw new InvalidArgumentException($"Prefetch is {options.Prefetch}, but must be at least 1");
    }

    public void Add(Message[] messages)
    {
        var now = Deadline.Now;
        lock (_lock)
        {
            foreach (var message in messages)
            {
                message.Holder = this;
                _holds[message] = new(_buffer.AddLast(message), now + _maxHoldSeconds)
                {
                    LeaseEnd = now + message.LeaseSeconds,
                };
                _bytes += message.Payload.Length;
                if (message.LeaseSeconds < _shortestLeaseSeconds)
                {
                    _shortestLeaseSeconds = message.LeaseSeconds;
                    _leaseShortened.TrySetResult();
                }
            }
            Notify();
        }
    }

    public void Remove(IEnumerable<Message> messages)
    {
        lock (_lock)
        {
            foreach (var message in messages)
            {
                if (_holds.Remove(message, out var hold))
                {
                    _bytes -= message.Payload.Length;
                    hold.Node.List?.Remove(hold.Node);
                }
            }
            Notify();
        }
    }

    /// <summary>Stops handing messages out. The first reason to end is the one that counts.</summary>
    public void End(Exception? failure = null)
    {
        lock (_lock)
        {
            (_hasEnded, _failure) = (true, _hasEnded ? _failure : failure);
            Notify();
        }
    }

    public Message? TryTake()
    {
        lock (_lock)
        {
            if (_hasEnded || _buffer.First is not { } first)
            {
                return null;
            }
            _buffer.Remove(first);
            return first.Value;
        }
    }

    public async ValueTask<Message?> TakeAsync(CancellationToken cancellationToken)
    {
        while (true)
        {
            cancellationToken.ThrowIfCancellationRequested();
            Task changed;
            lock (_lock)
            {
                if (_hasEnded || _buffer.Count > 0)
                {
                    return _failure is null ? TryTake() : throw (_failure as TenureException)?.Copy() ?? _failure;
                }
                changed = WhenChanged();
            }
            await changed.WaitAsync(cancellationToken).ConfigureAwait(false);
        }
    }

    /// <returns>How many more messages may be held.</returns>
    public async Task<int> WaitForRoomAsync(CancellationToken cancellationToken)
    {
        while (true)
        {
            Task changed;
            lock (_lock)
            {
                if (_holds.Count < _prefetch && _bytes < MaxBytes)
                {
                    return _prefetch - _holds.Count;
                }
                changed = WhenChanged();
            }
            await changed.WaitAsync(cancellationToken).ConfigureAwait(false);
        }
    }

    public async Task ExtendAsync(Settlement extension, CancellationToken cancellationToken)
    {
        Task extending;
        Hold? hold;
        double earlierEnd = 0;
        lock (_lock)
        {
            if (_holds.TryGetValue(extension.Message, out hold))
            {
                (earlierEnd, hold.LeaseEnd) = (hold.LeaseEnd, Deadline.Now + extension.Seconds);
            }
            extending = _settlements.SettleAsync(extension, cancellationToken);
        }
        try
        {
            await extending.ConfigureAwait(false);
        }
        catch (LeaseLostException)
        {
            Remove([extension.Message]);
            throw;
        }
        catch when (hold is not null)
        {
            lock (_lock)
            {
                hold.LeaseEnd = Math.Min(hold.LeaseEnd, earlierEnd);
            }
            throw;
        }
    }

    /// <summary>Waits for a tenth of a lease, and then renews the leases that are due.</summary>
    public async Task RenewAsync(CancellationToken cancellationToken)
    {
        await PauseAsync(cancellationToken).ConfigureAwait(false);
        Settlement[] renewals;
        Task<TenureException?[]> renewing;
        lock (_lock)
        {
            renewals = TakeDueRenewals();
            renewing = _settlements.SettleManyAsync(renewals, Deadline.Never, cancellationToken);
        }
        var errors = await renewing.ConfigureAwait(false);
        Remove(renewals.Where((_, index) => errors[index] is not null).Select(renewal => renewal.Message));
        if (errors.OfType<PermissionDeniedException>().FirstOrDefault() is { } denial)
        {
            End(denial);
        }
    }

    /// <summary>Releases what was never handed out, and retries the rest.</summary>
    public Task HandBackAsync()
    {
        lock (_lock)
        {
            Settlement[] settlements =
                [.. _holds.Select(held => new Settlement(held.Key, held.Value.IsBuffered ? Verb.Release : Verb.Retry))];
            Remove([.. _holds.Keys]);
            return _settlements.HandBackAsync(settlements);
        }
    }

    private async Task PauseAsync(CancellationToken cancellationToken)
    {
        TimeSpan pause;
        Task shortened;
        lock (_lock)
        {
            pause = TimeSpan.FromSeconds(Math.Clamp(_shortestLeaseSeconds / 10, 0.01, 1));
            _leaseShortened = new(TaskCreationOptions.RunContinuationsAsynchronously);
            shortened = _leaseShortened.Task;
        }
        await shortened.WaitAsync(pause, cancellationToken).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        cancellationToken.ThrowIfCancellationRequested();
    }

    private Settlement[] TakeDueRenewals()
    {
        var now = Deadline.Now;
        List<Settlement> renewals = [];
        List<Message> lapsed = [];
        foreach (var (message, hold) in _holds)
        {
            if (now < hold.RenewUntil && hold.LeaseEnd - now <= message.LeaseSeconds * 2 / 3)
            {
                hold.LeaseEnd = now + message.LeaseSeconds;
                renewals.Add(new(message, Verb.Extend, message.LeaseSeconds));
            }
            else if (now >= hold.LeaseEnd)
            {
                lapsed.Add(message);
            }
        }
        Remove(lapsed);
        return [.. renewals];
    }

    private Task WhenChanged() => (_changed ??= new(TaskCreationOptions.RunContinuationsAsynchronously)).Task;

    private void Notify()
    {
        _changed?.SetResult();
        _changed = null;
    }

    private sealed record Hold(LinkedListNode<Message> Node, double RenewUntil)
    {
        public double LeaseEnd { get; set; }

        public bool IsBuffered => Node.List is not null;
    }
}
