using System.Buffers.Binary;
using System.Diagnostics;
using System.Text.Json.Nodes;

namespace Tenure.Conformance;

/// <summary>The two ends of the benchmark. Each payload is a number and then the filler.</summary>
internal static class Load
{
    public static async Task<long> FloodAsync(TenureClient client, JsonNode call)
    {
        var (stream, filler, batch) = ((string)call["stream"]!, Values.Bytes(call["filler"]), (int)call["batch"]!);
        var duration = Values.Duration(call["duration_ms"]);
        var clock = Stopwatch.StartNew();
        long count = 0;
        await Task.WhenAll(Enumerable.Range(0, (int)call["senders"]!).Select(_ => SendAsync()));
        return count;

        async Task SendAsync()
        {
            while (clock.Elapsed < duration)
            {
                await (batch == 1
                    ? client.PublishAsync(stream, NextRecord())
                    : (Task)client.PublishManyAsync(stream, Enumerable.Range(0, batch).Select(_ => NextRecord())));
            }
        }

        OutgoingRecord NextRecord()
        {
            var payload = new byte[sizeof(long) + filler.Length];
            BinaryPrimitives.WriteInt64LittleEndian(payload, Interlocked.Increment(ref count) - 1);
            filler.CopyTo(payload, sizeof(long));
            return new(payload);
        }
    }

    public static async Task<JsonNode> DrainAsync(TenureClient client, Consumer consumer, JsonNode call)
    {
        var (filler, batch) = (Values.Bytes(call["filler"]), (int)call["batch"]!);
        HashSet<long> numbers = [];
        Queue<Task> completions = [];
        var damaged = 0;
        await foreach (var first in consumer)
        {
            List<Message> messages = [first];
            while (messages.Count < batch && consumer.TryReceive(out var next))
            {
                messages.Add(next);
            }
            messages.ForEach(Count);
            completions.Enqueue(batch == 1 ? first.CompleteAsync() : client.CompleteManyAsync(messages));
            while (completions.TryPeek(out var oldest) && oldest.IsCompletedSuccessfully)
            {
                _ = completions.Dequeue();
            }
        }
        await Task.WhenAll(completions);
        return new JsonObject { ["distinct"] = numbers.Count, ["damaged"] = damaged };

        void Count(Message message)
        {
            var payload = message.Payload.Span;
            if (payload.Length >= sizeof(long) && payload[sizeof(long)..].SequenceEqual(filler))
            {
                numbers.Add(BinaryPrimitives.ReadInt64LittleEndian(payload));
            }
            else
            {
                damaged++;
            }
        }
    }
}
