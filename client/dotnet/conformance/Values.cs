using System.Text.Json;
using System.Text.Json.Nodes;

namespace Tenure.Conformance;

/// <summary>Converts between the suite's JSON and the client's types.</summary>
internal static class Values
{
    public static TimeSpan? Duration(JsonNode? ms) => ms is null ? null : TimeSpan.FromMilliseconds((double)ms);

    public static byte[] Bytes(JsonNode? base64) => Convert.FromBase64String((string)base64!);

    public static OutgoingRecord Record(JsonNode? record) => new(Bytes(record!["payload"]))
    {
        Key = (string?)record["key"],
        Id = (string?)record["id"],
        Unique = (bool?)record["unique"] ?? false,
        Headers = record["headers"]?.AsObject().ToDictionary(header => header.Key, header => (string)header.Value!),
        Priority = (int?)record["priority"] ?? 0,
        Delay = Duration(record["delay_ms"]),
        DueAt = Time(record["due_at_ms"]),
        ExpiresIn = Duration(record["expires_in_ms"]),
        ExpiresAt = Time(record["expires_at_ms"]),
    };

    public static StartPosition Start(JsonNode start) => start switch
    {
        JsonValue => (string?)start == "new" ? StartPosition.New : StartPosition.Beginning,
        _ when Time(start["time_ms"]) is { } time => StartPosition.FromTime(time),
        _ => StartPosition.FromOffsets(start["offsets"].Deserialize<Dictionary<int, long>>()!),
    };

    public static JsonArray List<T>(IEnumerable<T> values, Func<T, JsonNode> show) => new([.. values.Select(show)]);

    public static JsonNode Show(Ledger ledger) => JsonSerializer.SerializeToNode(ledger, JsonSerializerOptions.Web)!;

    public static JsonNode Show(Receipt receipt) =>
        new JsonObject { ["shard"] = receipt.Shard, ["offset"] = receipt.Offset, ["duplicate"] = receipt.Duplicate };

    public static JsonNode Show(StoredRecord record) => new JsonObject
    {
        ["shard"] = record.Shard,
        ["offset"] = record.Offset,
        ["payload"] = Convert.ToBase64String(record.Payload.Span),
        ["key"] = record.Key,
        ["id"] = record.Id,
        ["headers"] = JsonSerializer.SerializeToNode(record.Headers),
        ["priority"] = record.Priority,
        ["published_at_ms"] = record.PublishedAt.ToUnixTimeMilliseconds(),
    };

    public static JsonNode Show(Exception error)
    {
        var kind = error is OperationCanceledException ? "Cancelled" : error.GetType().Name.Replace("Exception", "");
        var shown = new JsonObject { ["kind"] = kind, ["message"] = error.Message };
        if (error is LeaseLostException lost)
        {
            shown["state"] = lost.State?.ToString().ToLowerInvariant();
        }
        if (error is TenureException { Results: { Count: > 0 } results })
        {
            shown["results"] = List(results, each => each.Receipt is { } receipt ? Show(receipt) : Show(each.Error!));
        }
        return shown;
    }

    private static DateTimeOffset? Time(JsonNode? ms) => DateTimeOffset.UnixEpoch + Duration(ms);
}
