namespace Tenure.Http;

/// <summary>Leases the messages of one group.</summary>
/// <remarks>
/// A poll is cancelled by hanging up, upon which the gateway releases what it has leased. But a reply that is already
/// on its way would be lost. That is likely only just after the request, since a poll that finds work answers at once.
/// So a young request is given a moment to answer, and what it brings is released from here.
/// </remarks>
internal sealed class Poller(Gateways gateways, SettlementQueue settlements, Lifetime lifetime, string groupPath)
{
    private const double PromptReplySeconds = 0.25;

    private double _requestedAt;

    /// <summary>Makes one poll. The next must not begin until it is over.</summary>
    public async Task<Message[]> PollAsync(PollOptions options, Deadline deadline, CancellationToken cancellationToken)
    {
        cancellationToken.ThrowIfCancellationRequested();
        using var activity = lifetime.Begin();
        using var stop = CancellationTokenSource.CreateLinkedTokenSource(cancellationToken, lifetime.Closing);
        using var hangUp = new CancellationTokenSource();
        var leasing = LeaseAsync(options, deadline, hangUp.Token);
        try
        {
            return await leasing.WaitAsync(stop.Token).ConfigureAwait(false);
        }
        catch (OperationCanceledException)
        {
            hangUp.CancelAfter(new Deadline(Volatile.Read(ref _requestedAt) + PromptReplySeconds, 0).Timer);
            await ((Task)leasing).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            var leased = leasing.IsCompletedSuccessfully ? leasing.Result : [];
            await settlements.HandBackAsync([.. leased.Select(message => new Settlement(message, Verb.Release))])
                .ConfigureAwait(false);
            cancellationToken.ThrowIfCancellationRequested();
            throw new ObjectDisposedException(typeof(TenureClient).FullName);
        }
    }

    private async Task<Message[]> LeaseAsync(PollOptions options, Deadline deadline, CancellationToken hangUp)
    {
        var waitEnd = Deadline.Now + Deadline.Seconds(options.Wait, "the wait");
        PollReply reply;
        do
        {
            reply = await gateways.CallAsync(NextRequest, ReplyJson.Default.PollReply, deadline, hangUp)
                .ConfigureAwait(false);
        }
        while (reply.Messages.Length == 0 && Deadline.Now < waitEnd);
        return Array.ConvertAll(reply.Messages, message => new Message(message, settlements));

        Request NextRequest()
        {
            Volatile.Write(ref _requestedAt, Deadline.Now);
            var waitSeconds = Math.Clamp(waitEnd - Deadline.Now, 0, Request.MaxWaitSeconds);
            var body = new RequestBody(json =>
            {
                json.WriteNumber("limit", Math.Min(options.Limit, Request.MaxLimit));
                json.WriteNumber("wait", waitSeconds);
                if (options.Lease is { } lease)
                {
                    json.WriteNumber("lease", lease.TotalSeconds);
                }
            });
            return new($"{groupPath}/poll", Body: body, WaitSeconds: waitSeconds);
        }
    }
}
