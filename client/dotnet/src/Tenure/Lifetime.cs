using System.Diagnostics.CodeAnalysis;

namespace Tenure;

/// <summary>Closes a client in two steps, between which its calls and consumers have time to finish.</summary>
[SuppressMessage("Design", "CA1001", Justification = "The sources have no timers, and are read after closing.")]
internal sealed class Lifetime
{
    public static readonly TimeSpan TimeToClose = TimeSpan.FromSeconds(5);

    private readonly CancellationTokenSource _closing = new();
    private readonly CancellationTokenSource _closed = new();
    private readonly TaskCompletionSource _idle = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private int _active;

    /// <summary>Ends polls, consumers and subscriptions. Only settlements may still begin.</summary>
    public CancellationToken Closing => _closing.Token;

    /// <summary>Ends every request.</summary>
    public CancellationToken Closed => _closed.Token;

    /// <summary>Makes closing wait until the result is disposed of.</summary>
    public Activity Begin()
    {
        ObjectDisposedException.ThrowIf(_closed.IsCancellationRequested, typeof(TenureClient));
        Interlocked.Increment(ref _active);
        return new(this);
    }

    public async Task CloseAsync()
    {
        await _closing.CancelAsync().ConfigureAwait(false);
        if (Volatile.Read(ref _active) > 0)
        {
            await _idle.Task.WaitAsync(TimeToClose).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        }
        await _closed.CancelAsync().ConfigureAwait(false);
    }

    public readonly struct Activity(Lifetime lifetime) : IDisposable
    {
        public void Dispose()
        {
            if (Interlocked.Decrement(ref lifetime._active) == 0 && lifetime._closing.IsCancellationRequested)
            {
                lifetime._idle.TrySetResult();
            }
        }
    }
}
