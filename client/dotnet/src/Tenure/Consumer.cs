using System.Diagnostics.CodeAnalysis;
using Tenure.Http;

namespace Tenure;

/// <summary>A group's messages, leased ahead and renewed until they are settled.</summary>
/// <remarks>
/// It waits through an outage of any length. Several threads may receive from it, and each message goes to one.
/// Leaving an <c>await foreach</c> does not close it: dispose of it.
/// </remarks>
public sealed class Consumer : IAsyncEnumerable<Message>, IAsyncDisposable
{
    private readonly HeldMessages _held;
    private readonly Task _running;

    internal Consumer(Poller poller, HeldMessages held, Lifetime lifetime)
    {
        _held = held;
        _running = RunAsync(poller, lifetime.Begin(), lifetime.Closing);
    }

    /// <summary>Waits for the next message. Cancelling the wait loses none.</summary>
    /// <returns>The message, or null once the consumer is closed.</returns>
    /// <exception cref="NotFoundException">The group was deleted.</exception>
    /// <exception cref="PermissionDeniedException">The token was revoked.</exception>
    public ValueTask<Message?> ReceiveAsync(CancellationToken cancellationToken = default) =>
        _held.TakeAsync(cancellationToken);

    /// <summary>Takes the next message if one is buffered.</summary>
    public bool TryReceive([NotNullWhen(true)] out Message? message) => (message = _held.TryTake()) is not null;

    /// <summary>Receives messages until the consumer is closed.</summary>
    public async IAsyncEnumerator<Message> GetAsyncEnumerator(CancellationToken cancellationToken = default)
    {
        while (await ReceiveAsync(cancellationToken).ConfigureAwait(false) is { } message)
        {
            yield return message;
        }
    }

    /// <summary>
    /// Closes the consumer. It releases the messages that it never handed out, retries those that are handed out and
    /// unsettled, and waits up to 5 s for that.
    /// </summary>
    public async ValueTask DisposeAsync()
    {
        _held.End();
        await _running.ConfigureAwait(false);
    }

    private async Task RunAsync(Poller poller, Lifetime.Activity activity, CancellationToken clientClosing)
    {
        using (activity)
        using (clientClosing.Register(() => _held.End()))
        {
            try
            {
                while (true)
                {
                    var room = await _held.WaitForRoomAsync().ConfigureAwait(false);
                    var options = new PollOptions { Limit = room, Wait = Timeout.InfiniteTimeSpan };
                    _held.Add(await poller.PollAsync(options, Deadline.Never, _held.Ended).ConfigureAwait(false));
                }
            }
            catch (Exception error)
            {
                // A poll may see the client close before this consumer does.
                _held.End(error is OperationCanceledException or ObjectDisposedException ? null : error);
            }
            // Only now that the last poll is over, or it would lease what is handed back.
            await _held.DisposeAsync().ConfigureAwait(false);
        }
    }
}
