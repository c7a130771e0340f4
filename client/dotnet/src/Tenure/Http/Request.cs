using System.Buffers;
using System.Net;
using System.Text.Json;

namespace Tenure.Http;

/// <summary>One try's request: a POST if it has a body, and otherwise a GET.</summary>
/// <param name="Path">Relative to a gateway's URL.</param>
/// <param name="Query">The parameters that follow the timeout, each after an ampersand.</param>
/// <param name="Body">It serves for this try alone.</param>
/// <param name="WaitSeconds">For how long the gateway may hold the request, on top of its timeout.</param>
internal sealed record Request(string Path, string Query = "", RequestBody? Body = null, double WaitSeconds = 0)
{
    /// <summary>The most records that a poll or a page gives.</summary>
    public const int MaxLimit = 4096;

    /// <summary>A longer wait takes several requests, so that a frozen gateway is noticed.</summary>
    public const double MaxWaitSeconds = 10;
}

/// <summary>A JSON object that is sent at most once, and knows whether it was.</summary>
/// <remarks>
/// A handler asks for the body only when it has a connection, and a gateway does nothing without the body. So a
/// request whose body can still be withdrawn has certainly had no effect, however it failed.
/// </remarks>
internal sealed class RequestBody : HttpContent
{
    private readonly ArrayBufferWriter<byte> _json = new();
    private State _state;

    public RequestBody(Action<Utf8JsonWriter> writeFields)
    {
        Headers.ContentType = new("application/json");
        using var writer = new Utf8JsonWriter(_json);
        writer.WriteStartObject();
        writeFields(writer);
        writer.WriteEndObject();
    }

    private enum State { Unsent, Sent, Withdrawn }

    public int Length => _json.WrittenCount;

    /// <returns>Whether the body was never sent. It then never will be.</returns>
    public bool TryWithdraw() => Interlocked.CompareExchange(ref _state, State.Withdrawn, State.Unsent) != State.Sent;

    protected override Task SerializeToStreamAsync(Stream stream, TransportContext? context) =>
        SerializeToStreamAsync(stream, context, CancellationToken.None);

    protected override Task SerializeToStreamAsync(
        Stream stream, TransportContext? context, CancellationToken cancellationToken) =>
        Interlocked.CompareExchange(ref _state, State.Sent, State.Unsent) switch
        {
            State.Unsent => stream.WriteAsync(_json.WrittenMemory, cancellationToken).AsTask(),
            State.Withdrawn => throw new UnavailableException("another call withdrew from the same request"),
            _ => throw new IOException("the HTTP handler tried to send a request twice"),
        };

    protected override bool TryComputeLength(out long length)
    {
        length = Length;
        return true;
    }
}
