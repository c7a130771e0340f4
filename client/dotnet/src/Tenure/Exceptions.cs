namespace Tenure;

/// <summary>Any failure of a call, other than its cancellation.</summary>
public abstract class TenureException(string message, Exception? cause = null) : Exception(message, cause)
{
    /// <summary>
    /// What became of each record of <see cref="TenureClient.PublishManyAsync"/>, in order. Some may have been
    /// stored, whatever the type of this exception. It is empty for other calls.
    /// </summary>
    public IReadOnlyList<PublishResult> Results { get; private set; } = [];

    /// <summary>Whether another try, perhaps at another gateway, may succeed.</summary>
    internal bool IsTransient => this is UnavailableException or OutcomeUnknownException;

    /// <summary>The calls of one request share its failure, but each must throw an object of its own.</summary>
    internal TenureException Copy(PublishResult[]? results = null)
    {
        var copy = (TenureException)MemberwiseClone();
        copy.Results = results ?? [];
        return copy;
    }

    /// <summary>The failure of a call that can make no more tries.</summary>
    internal static TenureException GaveUp(string why, bool mayHaveTakenEffect, TenureException? lastFailure)
    {
        var cause = lastFailure?.Message ?? "no gateway has answered";
        return mayHaveTakenEffect
            ? new OutcomeUnknownException($"{why}, and the call may have taken effect: {cause}", lastFailure)
            : new UnavailableException($"{why}, and nothing was changed: {cause}", lastFailure);
    }
}

/// <summary>The timeout passed, or the client was closed. The call certainly changed nothing.</summary>
public sealed class UnavailableException(string message, Exception? cause = null) : TenureException(message, cause);

/// <summary>The request was sent, and may have taken effect, or may yet.</summary>
public sealed class OutcomeUnknownException(string message, Exception? cause = null) : TenureException(message, cause);

/// <summary>The message's lease has lapsed, or the message was settled before.</summary>
public sealed class LeaseLostException(string message, RecordState? state) : TenureException(message)
{
    /// <summary>Where the record is now, or null if its group is gone.</summary>
    public RecordState? State { get; } = state;
}

/// <summary>The stream, group or record does not exist, or no longer does.</summary>
public sealed class NotFoundException(string message) : TenureException(message);

/// <summary>A setting differs from the one that was declared.</summary>
public sealed class ConflictException(string message) : TenureException(message);

/// <summary>A value is not one that the call accepts.</summary>
public sealed class InvalidArgumentException(string message) : TenureException(message);

/// <summary>A size or a count is past its limit.</summary>
public sealed class TooLargeException(string message) : TenureException(message);

/// <summary>The stream or a node's disk has no room for more. It may have later.</summary>
public sealed class StreamFullException(string message) : TenureException(message);

/// <summary>The node runs with <c>--memory</c>, and so has no groups.</summary>
public sealed class NoDurableStorageException(string message) : TenureException(message);

/// <summary>The token is missing, unknown or revoked, or lacks the right.</summary>
public sealed class PermissionDeniedException(string message) : TenureException(message);

/// <summary>The cluster cannot do this until it is upgraded.</summary>
public sealed class UnsupportedException(string message) : TenureException(message);
