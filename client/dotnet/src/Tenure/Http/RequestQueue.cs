using System.Text.Json;

namespace Tenure.Http;

/// <summary>Calls share a queue if they have the same path and, where it is known, the same shard.</summary>
internal readonly record struct Lane(string Path, int? Shard = null);

/// <summary>Lets concurrent calls share requests, and tries them until their deadlines.</summary>
/// <remarks>
/// Each lane has a queue of calls and one request under way. A request is made of the unfinished items at the head
/// of the queue, and an item stays there until it has a final outcome. So a retry is just the next request, and order
/// is kept. Items are encoded only then: a waiting call holds nothing but its caller's own objects, and leaves the
/// queue when it is cancelled or times out. So the queue is bounded by the calls that its callers await.
/// </remarks>
internal abstract class RequestQueue<T>(Gateways gateways, Lifetime lifetime, string listName)
{
    private const int MaxRequestItems = 4096;

    /// <summary>Before encoding. A larger item has a request to itself.</summary>
    private const int MaxRequestBytes = 1 << 20;

    private readonly Lock _lock = new();
    private readonly Dictionary<Lane, LaneQueue> _queues = [];

    protected abstract long SizeOf(T value);

    protected abstract void WriteFields(Utf8JsonWriter json, T value);

    /// <summary>Adds what marks a request as a repeat of one that may have taken effect.</summary>
    protected virtual void WriteRepeat(Utf8JsonWriter json, double secondsAgo)
    {
    }

    /// <summary>Whether it may be sent again after a try with an unknown outcome.</summary>
    protected abstract bool CanRepeat(T value);

    /// <summary>Queues the values before it first yields, and returns when each has a reply or an error.</summary>
    protected async Task<Item<T>[]> SubmitAsync(
        Lane lane, T[] values, Deadline deadline, CancellationToken cancellationToken)
    {
        cancellationToken.ThrowIfCancellationRequested();
        if (values.Length == 0)
        {
            return [];
        }
        using var activity = lifetime.Begin();
        var call = new Call<T>(values, deadline);
        var queue = Enqueue(lane, call);
        var finished = call.Finished.Task;
        while (!finished.IsCompleted && deadline.SecondsLeft > 0 && !cancellationToken.IsCancellationRequested)
        {
            await finished.WaitAsync(deadline.Timer, cancellationToken)
                .ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        }
        if (!finished.IsCompleted)
        {
            GiveUp(call, queue.LastFailure);
            cancellationToken.ThrowIfCancellationRequested();
        }
        return call.Items;
    }

    private LaneQueue Enqueue(Lane lane, Call<T> call)
    {
        lock (_lock)
        {
            if (!_queues.TryGetValue(lane, out var queue))
            {
                _queues[lane] = queue = new(lane);
                _ = Task.Run(() => SendAllAsync(queue));
            }
            call.Node = queue.Calls.AddLast(call);
            return queue;
        }
    }

    private void GiveUp(Call<T> call, TenureException? lastFailure)
    {
        var (unsent, unknown) = (gateways.GaveUp(false, lastFailure), gateways.GaveUp(true, lastFailure));
        lock (_lock)
        {
            foreach (var item in call.Unfinished)
            {
                item.Finish(item.FirstSent is not null || item.Body?.TryWithdraw() == false ? unknown : unsent);
            }
        }
    }

    private async Task SendAllAsync(LaneQueue queue)
    {
        var failures = 0;
        while (NextBatch(queue) is { } batch)
        {
            var request = new Request(queue.Lane.Path, Body: batch.Body);
            var answer = await gateways
                .TryAsync(request, ReplyJson.Default.BatchReply, batch.TrySeconds, Deadline.Never, lifetime.Closed)
                .ConfigureAwait(false);
            queue.LastFailure = answer.Failure;
            failures = Apply(batch, answer) ? failures + 1 : 0;
            if (failures > 0)
            {
                await Task.Delay(Gateways.Backoff(failures - 1), lifetime.Closed)
                    .ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            }
        }
    }

    /// <returns>The next request, or null once the queue is empty and has been removed.</returns>
    private Batch? NextBatch(LaneQueue queue)
    {
        lock (_lock)
        {
            while (queue.Calls.First?.Value is { } first)
            {
                if (lifetime.Closed.IsCancellationRequested)
                {
                    GiveUp(first, queue.LastFailure);
                }
                else if (first.HasTime)
                {
                    if (Encode([.. Select(queue)]) is { } batch)
                    {
                        return batch;
                    }
                }
                else
                {
                    // It is too late for a try. The call fails at its deadline.
                    queue.Calls.RemoveFirst();
                }
            }
            _queues.Remove(queue.Lane);
            return null;
        }
    }

    private IEnumerable<Item<T>> Select(LaneQueue queue)
    {
        var first = queue.Calls.First!.Value.Unfinished.First();
        var (count, bytes) = (0, 0L);
        var calls = queue.Calls.TakeWhile(call => call == first.Call || call.HasTime).Take(first.Call.MaxSharing);
        foreach (var item in calls.SelectMany(call => call.Unfinished))
        {
            (count, bytes) = (count + 1, bytes + SizeOf(item.Value));
            var fits = count <= MaxRequestItems && bytes <= MaxRequestBytes && item.FirstSent == first.FirstSent;
            if (!fits && item != first)
            {
                yield break;
            }
            yield return item;
        }
    }

    private Batch? Encode(Item<T>[] items)
    {
        var now = Deadline.Now;
        var current = items[0];
        try
        {
            var body = new RequestBody(json =>
            {
                if (current.FirstSent is { } firstSent)
                {
                    WriteRepeat(json, now - firstSent);
                }
                json.WriteStartArray(listName);
                foreach (var item in items)
                {
                    current = item;
                    json.WriteStartObject();
                    WriteFields(json, item.Value);
                    json.WriteEndObject();
                }
                json.WriteEndArray();
            });
            Array.ForEach(items, item => item.Body = body);
            // The latest deadline, so that one caller's haste does not cut short another's try.
            return new(items, body, now, items.MaxBy(item => item.Call.Deadline.End)!.Call.Deadline.TrySeconds);
        }
        catch (Exception error)
        {
            current.Finish(new InvalidArgumentException($"it cannot be written as JSON: {error.Message}"));
            return null;
        }
    }

    /// <returns>Whether an item is to be tried again after a pause.</returns>
    private bool Apply(Batch batch, Answer<BatchReply> answer)
    {
        var items = batch.Items;
        var replies = answer.Results ?? answer.Reply?.Receipts ?? answer.Reply?.Results;
        var sharedFailure = replies?.Length == items.Length
            ? null
            : answer.Failure ?? new OutcomeUnknownException("the reply does not have a result for each item");
        if (sharedFailure is { IsTransient: false } && items.DistinctBy(item => item.Call).Count() is > 1 and var calls)
        {
            // Nothing was stored, and the refusal may be due to one call. Halving them finds it.
            Array.ForEach(items, item => (item.Body, item.Call.MaxSharing) = (null, (calls + 1) / 2));
            return false;
        }
        var needsPause = false;
        lock (_lock)
        {
            foreach (var (index, item) in items.Index())
            {
                item.Body = null;
                if (item.IsFinished)
                {
                    continue;
                }
                switch (sharedFailure ?? replies![index].Problem?.ToException())
                {
                    case null:
                        item.Finish(null, replies![index]);
                        break;
                    case UnavailableException:
                        needsPause = true;
                        break;
                    case OutcomeUnknownException when CanRepeat(item.Value):
                        item.FirstSent ??= batch.SentAt;
                        needsPause = true;
                        break;
                    case var error:
                        var mayHaveTakenEffect = item.FirstSent is not null || error is OutcomeUnknownException;
                        item.Finish(mayHaveTakenEffect ? TenureException.GaveUp("no answer came", true, error) : error);
                        break;
                }
            }
        }
        return needsPause;
    }

    private sealed record LaneQueue(Lane Lane)
    {
        public LinkedList<Call<T>> Calls { get; } = [];

        public TenureException? LastFailure { get; set; }
    }

    private sealed record Batch(Item<T>[] Items, RequestBody Body, double SentAt, double TrySeconds);
}
