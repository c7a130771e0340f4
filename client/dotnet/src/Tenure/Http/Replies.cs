using System.Text.Json.Serialization;

namespace Tenure.Http;

internal sealed record GroupReply(Ledger Ledger);

internal sealed record PollReply(RecordReply[] Messages);

internal sealed record PageReply(RecordReply[] Records, string Position);

/// <summary>The answer to a publish, which has receipts, or to settlements, which has results.</summary>
internal sealed record BatchReply(ItemReply[]? Receipts = null, ItemReply[]? Results = null);

/// <summary>A stored record, or with the last three fields a message.</summary>
internal sealed class RecordReply
{
    public int Shard { get; set; }
    public long Offset { get; set; }
    public string? Text { get; set; }
    public byte[]? Base64 { get; set; }
    public string? Key { get; set; }
    public string? Id { get; set; }
    public Dictionary<string, string>? Headers { get; set; }
    public int Priority { get; set; }
    public DateTimeOffset PublishedAt { get; set; }
    public string Token { get; set; } = "";
    public int Attempts { get; set; }
    public double Lease { get; set; }
}

/// <summary>A record's receipt, a settlement's status and state, or the problem of either.</summary>
internal sealed class ItemReply
{
    public int Shard { get; set; }
    public long Offset { get; set; }
    public bool Duplicate { get; set; }
    public string? Status { get; set; }
    public string? State { get; set; }
    public Problem? Problem { get; set; }
}

/// <summary>Why a request failed. Without a reason, the answer came from something other than a gateway.</summary>
internal sealed record Problem(
    int Status, string? Reason, string Detail, ItemReply[]? Results = null, bool Declined = false)
{
    public TenureException ToException() => (Status, Reason) switch
    {
        // The gateway did not send this repeat of a record, and will send no later one.
        _ when Declined => new ConflictException(Detail),
        (401 or 403, _) => new PermissionDeniedException(Detail),
        (413 or 431, _) => new TooLargeException(Detail),
        // A balancer's 404, say, does not mean that a group was deleted.
        ( < 500, null) or (408, _) or (503, not null) => new UnavailableException(Detail),
        (404 or 410, _) => new NotFoundException(Detail),
        (409, "NO_DURABLE_STORAGE") => new NoDurableStorageException(Detail),
        (409, _) => new ConflictException(Detail),
        (501, not null) => new UnsupportedException(Detail),
        (507, not null) => new StreamFullException(Detail),
        ( < 500, _) => new InvalidArgumentException(Detail),
        _ => new OutcomeUnknownException(Detail),
    };
}

[JsonSourceGenerationOptions(
    GenerationMode = JsonSourceGenerationMode.Metadata,
    PropertyNamingPolicy = JsonKnownNamingPolicy.SnakeCaseLower,
    RespectNullableAnnotations = true,
    RespectRequiredConstructorParameters = true)]
[JsonSerializable(typeof(GroupReply))]
[JsonSerializable(typeof(PollReply))]
[JsonSerializable(typeof(PageReply))]
[JsonSerializable(typeof(BatchReply))]
internal sealed partial class ReplyJson : JsonSerializerContext;
