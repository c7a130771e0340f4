using System.Diagnostics;

namespace Tenure;

/// <summary>When a call must end, in seconds on a monotonic clock.</summary>
/// <remarks>
/// Only the gateway knows whether a request that ran out of time changed anything. So it is told to give up a
/// margin before the deadline, which leaves time for its answer to arrive.
/// </remarks>
internal readonly record struct Deadline(double End, double MarginSeconds)
{
    private const double MaxMarginSeconds = 0.5;
    private const double MaxTrySeconds = 5;
    private const double MaxTimerSeconds = 24 * 60 * 60;

    public static Deadline Never => new(double.PositiveInfinity, 0);

    public static double Now => (double)Stopwatch.GetTimestamp() / Stopwatch.Frequency;

    public double SecondsLeft => Math.Max(End - Now, 0);

    /// <summary>The time left, kept within what a timer accepts.</summary>
    public TimeSpan Timer => TimeSpan.FromSeconds(Math.Clamp(SecondsLeft, 0.001, MaxTimerSeconds));

    /// <summary>The gateway's timeout for a try that starts now. Unless it is positive, there is no time.</summary>
    public double TrySeconds => Math.Min(SecondsLeft - MarginSeconds, MaxTrySeconds);

    public static Deadline After(TimeSpan timeout, double waitSeconds = 0)
    {
        var seconds = Seconds(timeout, "the timeout");
        return new(Now + waitSeconds + seconds, Math.Min(seconds / 4, MaxMarginSeconds));
    }

    /// <summary>Checks a duration that the caller gave. It may be infinite.</summary>
    public static double Seconds(TimeSpan duration, string name) =>
        duration == Timeout.InfiniteTimeSpan ? double.PositiveInfinity
        : duration >= TimeSpan.Zero ? duration.TotalSeconds
        : throw new InvalidArgumentException($"{name} is {duration}, but must not be negative");
}
