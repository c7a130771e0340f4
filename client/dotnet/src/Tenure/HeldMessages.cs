using Tenure.Http;

namespace Tenure;

/// <summary>The unsettled messages of one consumer, and the renewal of their leases.</summary>
/// <remarks>
/// A message is held from its poll until it is settled or its lease is lost, first in the buffer and then in the
/// user's hands. One timer looks at all leases, ten times in a lease's length, and renews each that has only two
/// thirds of its length left. So a longer extension by the user just puts the next renewal off. Renewals and
/// extensions are both queued under the lock, and thus reach the cluster in the order in which they changed
/// <see cref="Hold.LeaseEnd"/>.
/// </remarks>
internal sealed class HeldMessages : IAsyncDisposable
{
    private const long MaxBytes = 64 << 20;
    private const double MaxTickSeconds = 1;
    private const string ReasonAtClose = "the consumer closed before the message was settled";

    private readonly SettlementQueue _settlements;
    private readonly int _prefetch;
    private readonly double _maxHoldSeconds;
    private readonly Lock _lock = new();
    private readonly Dictionary<Message, Hold> _holds = [];
    private readonly LinkedList<Message> _buffer = [];
    private readonly CancellationTokenSource _ended = new();
    private readonly Timer _timer;
    private TimeSpan _tick = TimeSpan.MaxValue;
    private long _bytes;
    private Exception? _failure;
    private TaskCompletionSource? _changed;

    public HeldMessages(SettlementQueue settlements, ConsumeOptions options)
    {
        _settlements = settlements;
        _maxHoldSeconds = Deadline.Seconds(options.MaxHold, "MaxHold");
        _prefetch = options.Prefetch > 0
            ? options.Prefetch
            : throw new InvalidArgumentException($"Prefetch is {options.Prefetch}, but must be at least 1");
        _timer = new(_ => RenewDue());
    }

    /// <summary>Is cancelled once no more messages are handed out or renewed.</summary>
    public CancellationToken Ended => _ended.Token;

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
                var tick = TimeSpan.FromSeconds(Math.Min(message.LeaseSeconds / 10, MaxTickSeconds));
                if (tick < _tick)
                {
                    _timer.Change(_tick = tick, tick);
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

    /// <summary>The first reason to end is the one that counts.</summary>
    public void End(Exception? failure = null)
    {
        lock (_lock)
        {
            _failure = _ended.IsCancellationRequested ? _failure : failure;
            _ = _ended.CancelAsync();
            Notify();
        }
    }

    public Message? TryTake()
    {
        lock (_lock)
        {
            if (_ended.IsCancellationRequested || _buffer.First is not { } first)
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
                if (_ended.IsCancellationRequested || _buffer.Count > 0)
                {
                    return _failure is null ? TryTake() : throw (_failure as TenureException)?.Copy() ?? _failure;
                }
                changed = WhenChanged();
            }
            await changed.WaitAsync(cancellationToken).ConfigureAwait(false);
        }
    }

    /// <returns>How many more messages may be held.</returns>
    public async Task<int> WaitForRoomAsync()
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
            await changed.WaitAsync(Ended).ConfigureAwait(false);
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

    /// <summary>Releases what was never handed out, and retries the rest.</summary>
    /// <remarks>A settlement that is under way is ahead in its queue, so these cannot undo it.</remarks>
    public ValueTask DisposeAsync()
    {
        lock (_lock)
        {
            _timer.Dispose();
            var settlements = _holds.Values.Select(hold => hold.IsBuffered
                ? new Settlement(hold.Message, Verb.Release)
                : new Settlement(hold.Message, Verb.Retry, Reason: ReasonAtClose)).ToArray();
            Remove([.. _holds.Keys]);
            return new(_settlements.HandBackAsync(settlements));
        }
    }

    private void RenewDue()
    {
        lock (_lock)
        {
            var now = Deadline.Now;
            Remove([.. _holds.Values.Where(hold => hold.HasLapsed(now)).Select(hold => hold.Message)]);
            foreach (var onShard in _holds.Values.Where(hold => hold.IsDue(now)).GroupBy(hold => hold.Message.Shard))
            {
                _ = RenewAsync([.. onShard], now);
            }
        }
    }

    /// <summary>It waits through any outage, and is cancelled when the consumer ends.</summary>
    private async Task RenewAsync(Hold[] holds, double now)
    {
        Array.ForEach(holds, hold => (hold.IsRenewing, hold.LeaseEnd) = (true, now + hold.Message.LeaseSeconds));
        var renewals = Array.ConvertAll(
            holds, hold => new Settlement(hold.Message, Verb.Extend, hold.Message.LeaseSeconds));
        var errors = await _settlements.SettleManyAsync(renewals, Deadline.Never, Ended).ConfigureAwait(false);
        lock (_lock)
        {
            Array.ForEach(holds, hold => hold.IsRenewing = false);
            Remove(holds.Where((_, index) => errors[index] is not null).Select(hold => hold.Message));
        }
        if (errors.OfType<PermissionDeniedException>().FirstOrDefault() is { } denial)
        {
            End(denial);
        }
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

        public bool IsRenewing { get; set; }

        public Message Message => Node.Value;

        public bool IsBuffered => Node.List is not null;

        public bool IsDue(double now) =>
            !IsRenewing && now < RenewUntil && LeaseEnd - now <= Message.LeaseSeconds * 2 / 3;

        public bool HasLapsed(double now) => now >= RenewUntil && now >= LeaseEnd;
    }
}
