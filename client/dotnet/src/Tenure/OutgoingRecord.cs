using System.Text;
using System.Text.Json;
using System.Text.Json.Serialization.Metadata;

namespace Tenure;

/// <summary>A record to publish.</summary>
/// <param name="Payload">Any bytes. They are not copied, so leave them unchanged until the publish ends.</param>
public sealed record OutgoingRecord(ReadOnlyMemory<byte> Payload)
{
    /// <summary>Makes a record whose payload is the text in UTF-8.</summary>
    public OutgoingRecord(string text) : this(Encoding.UTF8.GetBytes(text))
    {
    }

    /// <summary>Picks the shard. An ordered group keeps the order of each key.</summary>
    public string? Key { get; init; }

    /// <summary>
    /// A repeat of this id within the stream's dedupe window is not stored again. Only a record with an id is
    /// sent again after a lost answer.
    /// </summary>
    public string? Id { get; init; }

    /// <summary>Makes the <see cref="Id"/> also count as a repeat for as long as its job is unfinished.</summary>
    public bool Unique { get; init; }

    /// <summary>Pairs of text that travel with the record.</summary>
    public IReadOnlyDictionary<string, string>? Headers { get; init; }

    /// <summary>From -100 to 100. A higher one is leased first.</summary>
    public int Priority { get; init; }

    /// <summary>Groups see the record after this long. Give this or <see cref="DueAt"/>.</summary>
    public TimeSpan? Delay { get; init; }

    /// <summary>Groups see the record from this time on.</summary>
    public DateTimeOffset? DueAt { get; init; }

    /// <summary>The record is never leased after this long. Give this or <see cref="ExpiresAt"/>.</summary>
    public TimeSpan? ExpiresIn { get; init; }

    /// <summary>The record is never leased after this time.</summary>
    public DateTimeOffset? ExpiresAt { get; init; }

    /// <summary>Makes a record whose payload is the value as JSON, by default with names in camel case.</summary>
    public static OutgoingRecord FromJson<T>(T value, JsonSerializerOptions? options = null) =>
        new(JsonSerializer.SerializeToUtf8Bytes(value, options ?? JsonSerializerOptions.Web));

    /// <summary>Makes a record whose payload is the value as JSON, without reflection.</summary>
    public static OutgoingRecord FromJson<T>(T value, JsonTypeInfo<T> type) =>
        new(JsonSerializer.SerializeToUtf8Bytes(value, type));
}
