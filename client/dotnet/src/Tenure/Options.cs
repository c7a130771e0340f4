namespace Tenure;

/// <summary>How a <see cref="TenureClient"/> reaches the cluster.</summary>
public sealed class TenureClientOptions
{
    /// <summary>
    /// The gateways' URLs, separated by commas. The default is <c>TENURE_URL</c>, or else
    /// <c>http://127.0.0.1:7480</c>.
    /// </summary>
    public string? Url { get; set; }

    /// <summary>The bearer token. The default is <c>TENURE_TOKEN</c>.</summary>
    public string? Token { get; set; }

    /// <summary>
    /// A PEM file with the only authorities to trust for <c>https</c> URLs. The default is <c>TENURE_TLS_CA</c>, or
    /// else the system's authorities.
    /// </summary>
    public string? TlsCaFile { get; set; }

    /// <summary>For how long a call tries, unless it is given a timeout of its own. The default is 30 s.</summary>
    public TimeSpan Timeout { get; set; } = TimeSpan.FromSeconds(30);

    /// <summary>
    /// Is told, at most once in 10 s, why requests are failing and being tried again. Consumers and subscriptions
    /// wait through an outage, so nothing else reports it.
    /// </summary>
    public Action<TenureException>? OnOutage { get; set; }

    /// <summary>
    /// Sends the requests in place of the client's own handler, so that <see cref="TlsCaFile"/> does not apply. It
    /// must neither repeat a request nor follow redirects. The client does not dispose of it.
    /// </summary>
    public HttpMessageHandler? HttpHandler { get; set; }
}

/// <summary>What <see cref="TenureClient.PollAsync"/> leases.</summary>
public sealed record PollOptions
{
    /// <summary>The most messages to lease. The default is 1, and one poll never gives more than 4,096.</summary>
    public int Limit { get; init; } = 1;

    /// <summary>For how long to wait if nothing is Ready. The default is not at all.</summary>
    public TimeSpan Wait { get; init; }

    /// <summary>The length of the leases. The default is the group's.</summary>
    public TimeSpan? Lease { get; init; }

    /// <summary>For how long to try, on top of <see cref="Wait"/>. The default is the client's.</summary>
    public TimeSpan? Timeout { get; init; }
}

/// <summary>How much a <see cref="Consumer"/> holds, and for how long.</summary>
public sealed record ConsumeOptions
{
    /// <summary>The most unsettled messages to hold, buffered or handed out. The default is 32.</summary>
    public int Prefetch { get; init; } = 32;

    /// <summary>For how long to renew a message's lease. The default is an hour.</summary>
    public TimeSpan MaxHold { get; init; } = TimeSpan.FromHours(1);
}
