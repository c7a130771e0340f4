using System.Text.RegularExpressions;
using Tenure.Http;

namespace Tenure;

/// <summary>A client of a Tenure cluster, through its HTTP gateways. Share one between all threads.</summary>
/// <remarks>
/// A call tries until its timeout has passed, and fails with a <see cref="TenureException"/>. A call that is
/// cancelled before it is sent is never sent. One that is cancelled later may still take effect.
/// </remarks>
public sealed partial class TenureClient : IAsyncDisposable, IDisposable
{
    private readonly Lifetime _lifetime = new();
    private readonly TimeSpan _timeout;
    private readonly Gateways _gateways;
    private readonly PublishQueue _publishes;
    private readonly SettlementQueue _settlements;

    /// <summary>Makes a client, which connects at its first call.</summary>
    /// <exception cref="InvalidArgumentException">An option, or the variable in its place, is unusable.</exception>
    public TenureClient(TenureClientOptions? options = null)
    {
        options ??= new();
        _timeout = Deadline.Seconds(options.Timeout, "the timeout") > 0
            ? options.Timeout
            : throw new InvalidArgumentException("the timeout must not be zero");
        _gateways = new(options, _lifetime.Closed);
        _publishes = new(_gateways, _lifetime);
        _settlements = new(_gateways, _lifetime, _timeout);
    }

    /// <summary>Publishes the text as UTF-8.</summary>
    public Task<Receipt> PublishAsync(
        string stream, string text, TimeSpan? timeout = null, CancellationToken cancellationToken = default) =>
        PublishAsync(stream, new OutgoingRecord(text), timeout, cancellationToken);

    /// <summary>Publishes the bytes, which must stay unchanged until the call ends.</summary>
    public Task<Receipt> PublishAsync(
        string stream,
        ReadOnlyMemory<byte> payload,
        TimeSpan? timeout = null,
        CancellationToken cancellationToken = default) =>
        PublishAsync(stream, new OutgoingRecord(payload), timeout, cancellationToken);

    /// <summary>
    /// Publishes a record, and returns once a majority of its replicas has it on disk. The stream is created if need
    /// be. Concurrent publishes to a stream share requests.
    /// </summary>
    /// <exception cref="OutcomeUnknownException">The record may have been stored.</exception>
    public async Task<Receipt> PublishAsync(
        string stream, OutgoingRecord record, TimeSpan? timeout = null, CancellationToken cancellationToken = default)
    {
        var results = await _publishes.PublishAsync(PathOf(stream), [record], Start(timeout), cancellationToken)
            .ConfigureAwait(false);
        return results[0].Receipt ?? throw results[0].Error!.Copy();
    }

    /// <summary>Publishes any number of records, which keep their order on each shard.</summary>
    /// <returns>Their receipts, in order.</returns>
    /// <exception cref="TenureException">
    /// At least one record failed. <see cref="TenureException.Results"/> says what became of each.
    /// </exception>
    public async Task<IReadOnlyList<Receipt>> PublishManyAsync(
        string stream,
        IEnumerable<OutgoingRecord> records,
        TimeSpan? timeout = null,
        CancellationToken cancellationToken = default)
    {
        var results = await _publishes.PublishAsync(PathOf(stream), [.. records], Start(timeout), cancellationToken)
            .ConfigureAwait(false);
        return Gravest(results.Select(result => result.Error)) is { } error
            ? throw error.Copy(results)
            : Array.ConvertAll(results, result => result.Receipt.GetValueOrDefault());
    }

    /// <summary>
    /// Leases messages as soon as any is Ready, or none once the wait is over. Nothing renews their leases. The
    /// stream and the group are created if need be.
    /// </summary>
    public async Task<IReadOnlyList<Message>> PollAsync(
        string stream, string group, PollOptions? options = null, CancellationToken cancellationToken = default)
    {
        options ??= new();
        var deadline = Start(options.Timeout, Deadline.Seconds(options.Wait, "the wait"));
        return await PollerOf(stream, group).PollAsync(options, deadline, cancellationToken).ConfigureAwait(false);
    }

    /// <summary>Starts a consumer, once the stream and the group exist. They are created if need be.</summary>
    public async Task<Consumer> ConsumeAsync(
        string stream, string group, ConsumeOptions? options = null, CancellationToken cancellationToken = default)
    {
        options ??= new();
        var held = new HeldMessages(_settlements, options);
        var poller = PollerOf(stream, group);
        using var activity = _lifetime.Begin();
        held.Add(await poller.PollAsync(new() { Limit = options.Prefetch }, Start(), cancellationToken)
            .ConfigureAwait(false));
        return new(poller, held, _lifetime);
    }

    /// <summary>Completes the messages together.</summary>
    /// <returns>Those whose lease was lost.</returns>
    public async Task<IReadOnlyList<Message>> CompleteManyAsync(
        IEnumerable<Message> messages, CancellationToken cancellationToken = default)
    {
        Message[] given = [.. messages];
        var completions = Array.ConvertAll(given, message => new Settlement(message, Verb.Complete));
        var errors = await _settlements.SettleManyAsync(completions, Deadline.After(_timeout), cancellationToken)
            .ConfigureAwait(false);
        foreach (var held in given.GroupBy(message => message.Holder))
        {
            held.Key?.Remove(held);
        }
        return Gravest(errors.Where(each => each is not LeaseLostException)) is { } error
            ? throw error.Copy()
            : [.. given.Where((_, index) => errors[index] is not null)];
    }

    /// <summary>
    /// Follows a stream's log, by default from <see cref="StartPosition.New"/>. It returns once the position is
    /// fixed. A stream that does not exist yet is awaited, and read from its beginning.
    /// </summary>
    public async Task<Subscription> SubscribeAsync(
        string stream, StartPosition? start = null, CancellationToken cancellationToken = default)
    {
        var subscription = new Subscription(_gateways, PathOf(stream), _lifetime.Closing);
        await subscription.OpenAsync(start ?? StartPosition.New, Start(), cancellationToken).ConfigureAwait(false);
        return subscription;
    }

    /// <summary>Counts a group's records by state.</summary>
    public async Task<Ledger> GetLedgerAsync(
        string stream, string group, TimeSpan? timeout = null, CancellationToken cancellationToken = default)
    {
        var (request, deadline) = (new Request(PathOf(stream, group)), Start(timeout));
        var reply = await _gateways.CallAsync(() => request, ReplyJson.Default.GroupReply, deadline, cancellationToken)
            .ConfigureAwait(false);
        return reply.Ledger;
    }

    /// <summary>Closes the consumers and subscriptions, and gives what is queued up to 5 s to finish.</summary>
    public async ValueTask DisposeAsync()
    {
        await _lifetime.CloseAsync().ConfigureAwait(false);
        _gateways.Dispose();
    }

    /// <inheritdoc cref="DisposeAsync"/>
    public void Dispose() => DisposeAsync().AsTask().GetAwaiter().GetResult();

    private Deadline Start(TimeSpan? timeout = null, double waitSeconds = 0)
    {
        ObjectDisposedException.ThrowIf(_lifetime.Closing.IsCancellationRequested, this);
        return Deadline.After(timeout ?? _timeout, waitSeconds);
    }

    private Poller PollerOf(string stream, string group) =>
        new(_gateways, _settlements, _lifetime, PathOf(stream, group));

    /// <summary>An unknown outcome comes first, and "unavailable" would deny that the other items succeeded.</summary>
    private static TenureException? Gravest(IEnumerable<TenureException?> errors) =>
        errors.OfType<TenureException>().MaxBy(error => error is OutcomeUnknownException) switch
        {
            UnavailableException rest when errors.Contains(null) =>
                new OutcomeUnknownException($"a part of the call took effect. As for the rest, {rest.Message}", rest),
            var gravest => gravest,
        };

    private static string PathOf(string stream) => $"v1/streams/{Segment(stream, "stream")}";

    private static string PathOf(string stream, string group) => $"{PathOf(stream)}/groups/{Segment(group, "group")}";

    private static string Segment(string name, string kind) =>
        !Name.IsMatch(name)
            ? throw new InvalidArgumentException($"the {kind} name '{name}' is not 1 to 200 of A-Z a-z 0-9 . _ - :")
            : name is "." or ".." ? $"~{name}" : name;

    [GeneratedRegex(@"\A[A-Za-z0-9._:-]{1,200}\z")]
    private static partial Regex Name { get; }
}
