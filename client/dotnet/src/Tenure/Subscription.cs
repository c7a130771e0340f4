using Tenure.Http;

namespace Tenure;

/// <summary>Every record of a stream, once each, and in order on each shard.</summary>
/// <remarks>It reads a page at a time, as records are asked for, and waits through an outage of any length.</remarks>
public sealed class Subscription : IAsyncEnumerable<StoredRecord>, IAsyncDisposable
{
    private readonly Gateways _gateways;
    private readonly string _path;
    private readonly CancellationToken _clientClosing;
    private readonly CancellationTokenSource _closed = new();
    private readonly SemaphoreSlim _turn = new(1);
    private Queue<RecordReply> _page = [];
    private string _position = "";

    internal Subscription(Gateways gateways, string streamPath, CancellationToken clientClosing) =>
        (_gateways, _path, _clientClosing) = (gateways, $"{streamPath}/records", clientClosing);

    private bool IsClosed => _closed.IsCancellationRequested || _clientClosing.IsCancellationRequested;

    /// <summary>Waits for the next record. Cancelling the wait loses none.</summary>
    /// <returns>The record, or null once the subscription is closed.</returns>
    /// <exception cref="NotFoundException">The stream was deleted, or retention overtook the reader.</exception>
    /// <exception cref="PermissionDeniedException">The token was revoked.</exception>
    public async ValueTask<StoredRecord?> ReceiveAsync(CancellationToken cancellationToken = default)
    {
        await _turn.WaitAsync(cancellationToken).ConfigureAwait(false);
        try
        {
            while (_page.Count == 0 && !IsClosed)
            {
                using var stop =
                    CancellationTokenSource.CreateLinkedTokenSource(cancellationToken, _closed.Token, _clientClosing);
                await ReadPageAsync("cursor", _position, Request.MaxWaitSeconds, Deadline.Never, stop.Token)
                    .ConfigureAwait(false);
            }
            return IsClosed ? null : new(_page.Dequeue());
        }
        catch (Exception error) when (IsClosed && error is OperationCanceledException or TenureException)
        {
            return null;
        }
        catch (OperationCanceledException)
        {
            throw new OperationCanceledException(cancellationToken);
        }
        finally
        {
            _turn.Release();
        }
    }

    /// <summary>Receives records until the subscription is closed.</summary>
    public async IAsyncEnumerator<StoredRecord> GetAsyncEnumerator(CancellationToken cancellationToken = default)
    {
        while (await ReceiveAsync(cancellationToken).ConfigureAwait(false) is { } record)
        {
            yield return record;
        }
    }

    /// <summary>Closes the subscription.</summary>
    public ValueTask DisposeAsync() => new(_closed.CancelAsync());

    internal Task OpenAsync(StartPosition start, Deadline deadline, CancellationToken cancellationToken) =>
        ReadPageAsync("start", start.ToString(), 0, deadline, cancellationToken);

    private async Task ReadPageAsync(
        string parameter, string place, double waitSeconds, Deadline deadline, CancellationToken cancellationToken)
    {
        var query = FormattableString.Invariant(
            $"&{parameter}={Uri.EscapeDataString(place)}&wait={waitSeconds}&limit={Request.MaxLimit}");
        var request = new Request(_path, query, WaitSeconds: waitSeconds);
        var page = await _gateways.CallAsync(() => request, ReplyJson.Default.PageReply, deadline, cancellationToken)
            .ConfigureAwait(false);
        (_page, _position) = (new(page.Records), page.Position);
    }
}
