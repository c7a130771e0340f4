using System.Net.Http.Headers;
using System.Text.Json;
using System.Text.Json.Serialization.Metadata;

namespace Tenure.Http;

/// <summary>How one try ended: with a reply, or with a failure that may have a result for each item.</summary>
internal readonly record struct Answer<T>(T? Reply, TenureException? Failure = null, ItemReply[]? Results = null);

/// <summary>Sends requests to one gateway until a try fails for a passing reason, and then to the next.</summary>
internal sealed class Gateways(TenureClientOptions options, CancellationToken clientClosed) : IDisposable
{
    /// <summary>How late an answer may be before its gateway counts as frozen.</summary>
    private const double GraceSeconds = 2;
    private const double SlowestBytesPerSecond = 256 << 10;
    private const double OutageReportSeconds = 10;
    private const int LargeBodyBytes = 2 << 20;
    private const string WrongUrlHint = " (is it the URL that `tenure web` serves, and not a node's address?)";
    private static readonly TimeSpan TimeToReadReply = TimeSpan.FromSeconds(30);

    private readonly Uri[] _urls = ConnectionSettings.Urls(options);
    private readonly AuthenticationHeaderValue? _authorization = ConnectionSettings.Authorization(options);
    private readonly Action<TenureException>? _onOutage = options.OnOutage;
    private readonly HttpMessageInvoker _http = new(
        options.HttpHandler ?? ConnectionSettings.CreateHandler(options), disposeHandler: options.HttpHandler is null);
    private int _current;
    private bool _wasAnswered;
    private double _nextOutageReport;

    /// <summary>The pause after so many failed tries in a row: exponential backoff with jitter.</summary>
    public static TimeSpan Backoff(int failures) =>
        TimeSpan.FromSeconds(Math.Min(0.02 * Math.Pow(2, failures), 1) * (1 + Random.Shared.NextDouble()) / 2);

    /// <summary>Tries a request that is safe to repeat, until the deadline.</summary>
    public async Task<T> CallAsync<T>(
        Func<Request> nextRequest, JsonTypeInfo<T> replyType, Deadline deadline, CancellationToken cancellationToken)
    {
        using var stop = CancellationTokenSource.CreateLinkedTokenSource(cancellationToken, clientClosed);
        TenureException? lastFailure = null;
        var mayHaveTakenEffect = false;
        for (var failures = 0; deadline.SecondsLeft > 0 && !stop.IsCancellationRequested; failures++)
        {
            var request = nextRequest();
            var trySeconds = (deadline with { End = deadline.End - request.WaitSeconds }).TrySeconds;
            var pause = deadline.Timer;
            if (trySeconds > 0)
            {
                var answer = await TryAsync(request, replyType, trySeconds, deadline, stop.Token).ConfigureAwait(false);
                if (answer.Failure is not { IsTransient: true })
                {
                    return answer.Failure is null ? answer.Reply! : throw answer.Failure;
                }
                lastFailure = answer.Failure;
                mayHaveTakenEffect |= request.Body is not null && lastFailure is OutcomeUnknownException;
                pause = new(Math.Min(Backoff(failures).Ticks, deadline.Timer.Ticks));
            }
            await Task.Delay(pause, stop.Token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        }
        cancellationToken.ThrowIfCancellationRequested();
        throw GaveUp(mayHaveTakenEffect, lastFailure);
    }

    /// <summary>The failure of a call whose deadline has passed, or whose client is closed.</summary>
    public TenureException GaveUp(bool mayHaveTakenEffect, TenureException? lastFailure) => TenureException.GaveUp(
        clientClosed.IsCancellationRequested ? "the client was closed" : "the timeout passed",
        mayHaveTakenEffect,
        lastFailure);

    /// <summary>Makes one try. It never throws: a try that is stopped fails like one that got no answer.</summary>
    public async Task<Answer<T>> TryAsync<T>(
        Request request, JsonTypeInfo<T> replyType, double trySeconds, Deadline deadline, CancellationToken stop)
    {
        var current = Volatile.Read(ref _current);
        var url = _urls[current];
        var sendingSeconds = (request.Body?.Length ?? 0) / SlowestBytesPerSecond;
        var allowedSeconds = sendingSeconds + request.WaitSeconds + trySeconds + GraceSeconds;
        using var giveUp = CancellationTokenSource.CreateLinkedTokenSource(stop);
        giveUp.CancelAfter(TimeSpan.FromSeconds(Math.Min(allowedSeconds, deadline.SecondsLeft)));
        Answer<T> answer;
        try
        {
            using var message = Compose(url, request, trySeconds);
            using var response = await _http.SendAsync(message, giveUp.Token).ConfigureAwait(false);
            _wasAnswered = true;
            giveUp.CancelAfter(TimeToReadReply < deadline.Timer ? TimeToReadReply : deadline.Timer);
            answer = await ReadAsync(url, response, replyType, giveUp.Token).ConfigureAwait(false);
        }
        catch (UnavailableException withdrawn)
        {
            return new(default, withdrawn);
        }
        catch (Exception error)
        {
            var cause = error is OperationCanceledException ? "no answer in time" : error.GetBaseException().Message;
            cause += _wasAnswered ? "" : WrongUrlHint;
            answer = new(default, request.Body?.TryWithdraw() == false
                ? new OutcomeUnknownException($"{url}: {cause}", error)
                : new UnavailableException($"{url}: {cause}", error));
        }
        if (answer.Failure is { IsTransient: true } && IsOutage(answer.Results) && !stop.IsCancellationRequested)
        {
            // Of the tries that fail at one gateway together, only the first moves on.
            Interlocked.CompareExchange(ref _current, (current + 1) % _urls.Length, current);
            ReportOutage(answer.Failure);
        }
        return answer;
    }

    public void Dispose() => _http.Dispose();

    /// <summary>A request in which some items were refused, and the rest succeeded, is no sign of an outage.</summary>
    private static bool IsOutage(ItemReply[]? results) =>
        results?.Any(result => result.Problem?.ToException().IsTransient == true) ?? true;

    private static async Task<Answer<T>> ReadAsync<T>(
        Uri url, HttpResponseMessage response, JsonTypeInfo<T> replyType, CancellationToken cancellationToken)
    {
        var json = await response.Content.ReadAsStreamAsync(cancellationToken).ConfigureAwait(false);
        if (response.IsSuccessStatusCode)
        {
            return new(await ParseAsync(replyType).ConfigureAwait(false));
        }
        var status = (int)response.StatusCode;
        var problem = response.Content.Headers.ContentType?.MediaType == "application/problem+json"
            ? await ParseAsync(ReplyJson.Default.Problem).ConfigureAwait(false)
            : new(status, null, $"{url} answered {status} {response.ReasonPhrase}");
        return new(default, problem.ToException(), problem.Results);

        async Task<TValue> ParseAsync<TValue>(JsonTypeInfo<TValue> type) =>
            await JsonSerializer.DeserializeAsync(json, type, cancellationToken).ConfigureAwait(false)
            ?? throw new JsonException("the reply is null");
    }

    private HttpRequestMessage Compose(Uri url, Request request, double trySeconds)
    {
        var target = FormattableString.Invariant(
            $"{url.AbsoluteUri}{request.Path}?timeout={Math.Max(trySeconds, 0.001):0.###}{request.Query}");
        return new(request.Body is null ? HttpMethod.Get : HttpMethod.Post, target)
        {
            Content = request.Body,
            // A gateway refuses a body that is too large without reading it, which would break the connection.
            Headers = { Authorization = _authorization, ExpectContinue = request.Body?.Length > LargeBodyBytes },
        };
    }

    private void ReportOutage(TenureException failure)
    {
        var (now, due) = (Deadline.Now, Volatile.Read(ref _nextOutageReport));
        if (_onOutage is not null && now >= due
            && Interlocked.CompareExchange(ref _nextOutageReport, now + OutageReportSeconds, due) == due)
        {
            // In a task of its own, so that a callback that blocks or throws cannot stop the retries.
            _ = Task.Run(() => _onOutage(failure), CancellationToken.None);
        }
    }
}
