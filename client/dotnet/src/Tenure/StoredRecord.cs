using System.Collections.ObjectModel;
using System.Text;
using System.Text.Json;
using System.Text.Json.Serialization.Metadata;
using Tenure.Http;

namespace Tenure;

/// <summary>A record of a stream's log.</summary>
public class StoredRecord
{
    internal StoredRecord(RecordReply reply)
    {
        Shard = reply.Shard;
        Offset = reply.Offset;
        Payload = reply.Base64 ?? Encoding.UTF8.GetBytes(reply.Text ?? "");
        Key = reply.Key;
        Id = reply.Id;
        Headers = reply.Headers is { Count: > 0 } ? reply.Headers : ReadOnlyDictionary<string, string>.Empty;
        Priority = reply.Priority;
        PublishedAt = reply.PublishedAt;
    }

    /// <summary>The shard that holds the record.</summary>
    public int Shard { get; }

    /// <summary>Its offset on that shard.</summary>
    public long Offset { get; }

    /// <summary>The bytes that were published.</summary>
    public ReadOnlyMemory<byte> Payload { get; }

    /// <summary>The payload, decoded as UTF-8. Invalid bytes become U+FFFD.</summary>
    public string Text => Encoding.UTF8.GetString(Payload.Span);

    /// <summary>The key that it was published with, if any.</summary>
    public string? Key { get; }

    /// <summary>The id that it was published with, if any.</summary>
    public string? Id { get; }

    /// <summary>The headers that it was published with.</summary>
    public IReadOnlyDictionary<string, string> Headers { get; }

    /// <summary>A higher one is leased first.</summary>
    public int Priority { get; }

    /// <summary>When the shard's leader stored it.</summary>
    public DateTimeOffset PublishedAt { get; }

    /// <summary>Parses the payload as JSON, by default with names in any case.</summary>
    /// <exception cref="JsonException">The payload is not such a value.</exception>
    public T? ReadJson<T>(JsonSerializerOptions? options = null) =>
        JsonSerializer.Deserialize<T>(Payload.Span, options ?? JsonSerializerOptions.Web);

    /// <summary>Parses the payload as JSON, without reflection.</summary>
    /// <exception cref="JsonException">The payload is not such a value.</exception>
    public T? ReadJson<T>(JsonTypeInfo<T> type) => JsonSerializer.Deserialize(Payload.Span, type);
}
