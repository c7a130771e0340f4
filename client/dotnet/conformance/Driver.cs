using System.Collections.Concurrent;
using System.Text.Json.Nodes;
using static Tenure.Conformance.Values;

namespace Tenure.Conformance;

/// <summary>Turns each call into a call of the client.</summary>
internal sealed class Driver(TenureClient client)
{
    private readonly ConcurrentDictionary<long, CancellationTokenSource> _running = [];
    private readonly ConcurrentDictionary<long, object> _handles = [];
    private long _lastHandle;

    public async Task<JsonObject> AnswerAsync(JsonNode call)
    {
        var number = (long)call["call"]!;
        var cancellation = _running[number] = new();
        try
        {
            return new() { ["call"] = number, ["ok"] = await RunAsync(call, cancellation.Token) };
        }
        catch (Exception error)
        {
            return new() { ["call"] = number, ["error"] = Show(error) };
        }
        finally
        {
            _running.TryRemove(number, out _);
        }
    }

    private async Task<JsonNode?> RunAsync(JsonNode call, CancellationToken cancel)
    {
        var (stream, group) = ((string)call["stream"]!, (string)call["group"]!);
        var timeout = Duration(call["timeout_ms"]);
        switch ((string?)call["op"])
        {
            case "publish":
                return Show(await client.PublishAsync(stream, Record(call["record"]), timeout, cancel));
            case "publish_many":
                var records = call["records"]!.AsArray().Select(Record);
                return List(await client.PublishManyAsync(stream, records, timeout, cancel), Show);
            case "poll":
                var poll = new PollOptions
                {
                    Limit = (int)call["limit"]!,
                    Wait = Duration(call["wait_ms"]) ?? default,
                    Lease = Duration(call["lease_ms"]),
                    Timeout = timeout,
                };
                return List(await client.PollAsync(stream, group, poll, cancel), Deliver);
            case "settle":
                await SettleAsync(call, cancel);
                return null;
            case "complete_many":
                var handles = call["messages"]!.AsArray();
                var lost = (await client.CompleteManyAsync(handles.Select(Find<Message>), cancel)).ToHashSet();
                return List(handles.Where(handle => lost.Contains(Find<Message>(handle))), handle => (long)handle!);
            case "consume":
                var consume = new ConsumeOptions();
                consume = new()
                {
                    Prefetch = (int?)call["prefetch"] ?? consume.Prefetch,
                    MaxHold = Duration(call["max_hold_ms"]) ?? consume.MaxHold,
                };
                return Keep(await client.ConsumeAsync(stream, group, consume, cancel));
            case "subscribe":
                return Keep(await client.SubscribeAsync(stream, Start(call["start"]!), cancel));
            case "next" when Find<object>(call["source"]) is Consumer consumer:
                return await consumer.ReceiveAsync(cancel) is { } message ? Deliver(message) : null;
            case "next":
                var subscription = Find<Subscription>(call["source"]);
                return await subscription.ReceiveAsync(cancel) is { } record ? Show(record) : null;
            case "close":
                await Find<IAsyncDisposable>(call["source"]).DisposeAsync();
                return null;
            case "ledger":
                return Show(await client.GetLedgerAsync(stream, group, timeout, cancel));
            case "cancel":
                _running.GetValueOrDefault((long)call["target"]!)?.Cancel();
                return null;
            case "flood":
                return await Load.FloodAsync(client, call);
            case "drain":
                return await Task.Run(() => Load.DrainAsync(client, Find<Consumer>(call["source"]), call), cancel);
            default:
                throw new UnknownOpException($"there is no op {call["op"]}");
        }
    }

    private Task SettleAsync(JsonNode call, CancellationToken cancel)
    {
        var message = Find<Message>(call["message"]);
        var (duration, reason) = (Duration(call["duration_ms"]) ?? default, (string?)call["reason"]);
        return (string?)call["verb"] switch
        {
            "complete" => message.CompleteAsync(cancel),
            "retry" => message.RetryAsync(reason, cancel),
            "retry_after" => message.RetryAfterAsync(duration, reason, cancel),
            "fail" => message.FailAsync(reason, cancel),
            "release" => message.ReleaseAsync(duration, cancel),
            "extend" => message.ExtendAsync(duration, cancel),
            var verb => throw new UnknownOpException($"there is no verb {verb}"),
        };
    }

    private JsonNode Deliver(Message message)
    {
        var shown = Show(message);
        shown["attempts"] = message.Attempts;
        shown["handle"] = Keep(message);
        return shown;
    }

    private long Keep(object value)
    {
        var handle = Interlocked.Increment(ref _lastHandle);
        _handles[handle] = value;
        return handle;
    }

    private T Find<T>(JsonNode? handle) => (T)_handles[(long)handle!];

    private sealed class UnknownOpException(string message) : Exception(message);
}
