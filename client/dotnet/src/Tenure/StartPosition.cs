using System.Globalization;

namespace Tenure;

/// <summary>Where a subscription starts.</summary>
public sealed class StartPosition
{
    private readonly string _text;

    private StartPosition(string text) => _text = text;

    /// <summary>With the records that are published from now on.</summary>
    public static StartPosition New { get; } = new("new");

    /// <summary>With the oldest records that the stream still has.</summary>
    public static StartPosition Beginning { get; } = new("beginning");

    /// <summary>With the first records that were published at or after the time.</summary>
    public static StartPosition FromTime(DateTimeOffset time) =>
        new(time.UtcDateTime.ToString("O", CultureInfo.InvariantCulture));

    /// <summary>With these offsets, by shard. A shard that is left out starts at its beginning.</summary>
    public static StartPosition FromOffsets(IReadOnlyDictionary<int, long> offsets)
    {
        var pairs = offsets.Select(pair => FormattableString.Invariant($"{pair.Key}:{pair.Value}"));
        return offsets.Count == 0 ? Beginning : new(string.Join(',', pairs));
    }

    /// <summary>The position as the HTTP API writes it.</summary>
    public override string ToString() => _text;
}
