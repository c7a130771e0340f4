using System.Text.Json;

namespace Tenure.Http;

/// <summary>Publishes records, and repeats only those that the cluster can recognise as duplicates.</summary>
internal sealed class PublishQueue(Gateways gateways, Lifetime lifetime)
    : RequestQueue<OutgoingRecord>(gateways, lifetime, "records")
{
    public async Task<PublishResult[]> PublishAsync(
        string streamPath, OutgoingRecord[] records, Deadline deadline, CancellationToken cancellationToken)
    {
        records = Array.ConvertAll(records, Check);
        var items = await SubmitAsync(new($"{streamPath}/records"), records, deadline, cancellationToken)
            .ConfigureAwait(false);
        return Array.ConvertAll(items, item => new PublishResult(
            item.Reply is { } reply ? new(reply.Shard, reply.Offset, reply.Duplicate) : null, item.Error));
    }

    protected override long SizeOf(OutgoingRecord record) =>
        (long)record.Payload.Length + (record.Key?.Length ?? 0) + (record.Id?.Length ?? 0)
        + (record.Headers?.Sum(header => (long)header.Key.Length + (header.Value?.Length ?? 0)) ?? 0);

    protected override bool CanRepeat(OutgoingRecord record) => !string.IsNullOrEmpty(record.Id);

    protected override void WriteRepeat(Utf8JsonWriter json, double secondsAgo) =>
        json.WriteNumber("first_sent", secondsAgo);

    protected override void WriteFields(Utf8JsonWriter json, OutgoingRecord record)
    {
        json.WriteBase64String("base64"u8, record.Payload.Span);
        if (record.Key is not null)
        {
            json.WriteString("key"u8, record.Key);
        }
        if (record.Id is not null)
        {
            json.WriteString("id"u8, record.Id);
        }
        if (record.Unique)
        {
            json.WriteBoolean("unique"u8, true);
        }
        if (record.Priority != 0)
        {
            json.WriteNumber("priority"u8, record.Priority);
        }
        if (record.Headers is not null)
        {
            json.WriteStartObject("headers"u8);
            foreach (var (name, value) in record.Headers)
            {
                json.WriteString(name, value);
            }
            json.WriteEndObject();
        }
        WriteMoment(json, "delay"u8, record.Delay, record.DueAt);
        WriteMoment(json, "expires"u8, record.ExpiresIn, record.ExpiresAt);
    }

    /// <returns>The record with a copy of its headers, which are later read on another thread.</returns>
    private static OutgoingRecord Check(OutgoingRecord record) => record switch
    {
        null => throw new ArgumentNullException(nameof(record)),
        { Delay: not null, DueAt: not null } => throw new InvalidArgumentException("give Delay or DueAt, not both"),
        { ExpiresIn: not null, ExpiresAt: not null } =>
            throw new InvalidArgumentException("give ExpiresIn or ExpiresAt, not both"),
        { Headers: { } headers } => record with { Headers = headers.ToDictionary() },
        _ => record,
    };

    private static void WriteMoment(Utf8JsonWriter json, ReadOnlySpan<byte> name, TimeSpan? after, DateTimeOffset? at)
    {
        if (after is { } duration)
        {
            json.WriteNumber(name, duration.TotalSeconds);
        }
        else if (at is { } time)
        {
            json.WriteString(name, time);
        }
    }
}
